"""report.html, one page that stands alone; and junit.xml."""

import xaibench
from xaibench.contracts import ReportWriter


@xaibench.hookimpl
def xaibench_report_writer() -> ReportWriter:
    from xaibench_standard.report.writer import HtmlWriter

    return HtmlWriter()
