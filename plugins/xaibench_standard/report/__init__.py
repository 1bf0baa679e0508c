"""How results are shown: report.html, junit.xml and the terminal's summary."""

import xaibench
from xaibench.contracts import ReportWriter


@xaibench.hookimpl
def xaibench_report_writer() -> ReportWriter:
    from xaibench_standard.report.writer import StandardWriter

    return StandardWriter()
