"""The command line. Commands import what they need, so that `--help` doesn't wait for torch."""

import json
import sys
from collections.abc import Iterator
from contextlib import contextmanager, redirect_stdout
from pathlib import Path
from typing import TYPE_CHECKING, Annotated

import typer

from xaibench.errors import CannotStore, InputError
from xaibench.report import terminal
from xaibench.wording import disk_space

if TYPE_CHECKING:
    from xaibench.spec.registry import Registry

app = typer.Typer(
    help="Is your vision model right for the right reasons, and which explainer can you trust?",
    no_args_is_help=True,
    add_completion=False,
    pretty_exceptions_enable=False,
    rich_markup_mode=None,
)

Spec = Annotated[
    str, typer.Argument(metavar="SPEC_OR_STUDY", help="A YAML file or a study's name.")
]
Overrides = Annotated[
    list[str] | None,
    typer.Option("--set", metavar="a.b=VALUE", help="Change one value of the spec; VALUE is YAML."),
]
Device = Annotated[str | None, typer.Option(help="Default: CUDA or MPS if there is one, else cpu.")]
Out = Annotated[Path | None, typer.Option(help="The run folder. Default: runs/NAME.")]
Plugins = Annotated[
    list[Path] | None, typer.Option("--plugin", exists=True, help="Also load this plugin file.")
]


@contextmanager
def _plain_errors(resume: str = "") -> Iterator[None]:
    try:
        yield
    except InputError as error:
        terminal.say(f"Error: {error}", "red", terminal.err)
        raise typer.Exit(2) from None
    except CannotStore as error:
        terminal.say(f"Error: {error} {resume}", "red", terminal.err)
        raise typer.Exit(1) from None
    except KeyboardInterrupt as interrupt:
        where = getattr(interrupt, "__notes__", [])[:1]
        terminal.say(" ".join(["Interrupted.", *where, resume]), "yellow", terminal.err)
        raise typer.Exit(130) from None


def _warn(registry: "Registry") -> "Registry":
    for problem in registry.problems:
        terminal.say(f"Warning: {problem}", "yellow", terminal.err)
    return registry


def _registry(plugins: list[Path] | None) -> "Registry":
    from xaibench.spec.registry import Registry

    return _warn(Registry(Path.cwd(), [path.absolute() for path in plugins or []]))


def _show_version(asked: bool) -> None:
    if asked:
        from importlib.metadata import version

        print("xaibench", version("xaibench"))
        raise typer.Exit


@app.callback()
def main(
    _: Annotated[
        bool, typer.Option("--version", callback=_show_version, help="Show the version and exit.")
    ] = False,
) -> None: ...


@app.command()
def run(
    spec: Spec,
    out: Out = None,
    overrides: Overrides = None,
    device: Device = None,
    workers: Annotated[
        int | None, typer.Option(min=1, help="Explain on this many local processes.")
    ] = None,
    cluster: Annotated[
        str | None, typer.Option(metavar="ADDRESS", help="Explain on this Dask cluster.")
    ] = None,
    budget: Annotated[
        str | None,
        typer.Option(metavar="TIME", help="Give the answers that fit in this time, such as 10m."),
    ] = None,
) -> None:
    """Run a spec or study, or resume it."""
    with _plain_errors("Finished results are kept: run the same command again to resume."):
        from xaibench.engine.budget import Budget

        clock = Budget(budget)  # before the imports, which take seconds
        from xaibench.engine.execution import execute
        from xaibench.engine.setup import set_up

        setup = set_up(spec, overrides or [], device)
        _warn(setup.resolver.registry)
        with terminal.progress_display(enabled=True) as progress:
            finished = execute(setup, out, progress, workers, cluster, clock)
        terminal.show_summary(finished, setup.report_writer)
    raise typer.Exit(1 if finished.failures else 0)


@app.command()
def check(spec: Spec, out: Out = None, overrides: Overrides = None, device: Device = None) -> None:
    """Validate a spec or study, and estimate the time and disk it needs. Nothing is written."""
    with _plain_errors():
        from xaibench.engine.estimate import estimate, free_space
        from xaibench.engine.setup import set_up

        setup = set_up(spec, overrides or [], device)
        _warn(setup.resolver.registry)
        for name, cause in setup.left_out.items():
            terminal.say(f"Left out {name}: {cause}", "yellow")
        costs, free = estimate(setup, setup.folder(out)), free_space(setup.folder(out))
        terminal.show_estimate(setup.plan, costs, setup.device)
        if costs["bytes"].sum() > free:
            terminal.say(f"That may not fit: {disk_space(free)} are free.", "yellow")


@app.command()
def clean(folder: Annotated[Path, typer.Argument(metavar="DIR")]) -> None:
    """Drop the stored results that the folder's last run didn't use."""
    with _plain_errors():
        from xaibench.engine import folder as run_folder

        dropped, freed = run_folder.clean(folder.absolute())
        terminal.say(f"Dropped {dropped} results, which frees {disk_space(freed)}.")


@app.command("list")
def list_installed(
    kind: Annotated[str | None, typer.Argument(help="explainers, metrics, studies, …")] = None,
    as_json: Annotated[bool, typer.Option("--json", help="Print JSON.")] = False,
    plugins: Plugins = None,
) -> None:
    """List the installed components and presets."""
    with _plain_errors():
        from xaibench.cli.describing import installed

        rows = installed(_registry(plugins), kind)
        if as_json:
            print(json.dumps(rows, indent=1))
        else:
            headings = ["name", *([] if kind else ["kind"]), "bundle", "summary"]
            terminal.show_table("Installed", headings, ([r[h] for h in headings] for r in rows))


@app.command()
def describe(name: str, plugins: Plugins = None) -> None:
    """Show a component's parameters, or a study's spec."""
    with _plain_errors():
        from xaibench.cli import describing

        describing.describe(_registry(plugins), name)


@app.command()
def report(folder: Annotated[Path, typer.Argument(metavar="DIR")], plugins: Plugins = None) -> None:
    """Write a run's report again from its stored results."""
    with _plain_errors():
        from xaibench.engine.folder import claimed, open_run, write_outputs

        stored = open_run(folder)
        writer = _registry(plugins).call("xaibench_report_writer", "write a report")
        with claimed(stored.folder):
            write_outputs(stored, writer)
        if not (page := stored.folder / "report.html").exists():
            raise InputError(stored.index["failures"][-1])
        terminal.say(f"Report: {page}")


@app.command()
def init(
    folder: Annotated[
        Path,
        typer.Argument(metavar="FOLDER", help="Your photos in class folders, or a label table."),
    ],
    model: Annotated[
        str | None, typer.Option(metavar="FACTORY", help="Your network, as file.py:name.")
    ] = None,
    weights: Annotated[Path | None, typer.Option(metavar="FILE", help="Its weights.")] = None,
    known: Annotated[
        list[str] | None,
        typer.Option(
            "--set",
            metavar="KEY=VALUE",
            help="What you know of it, such as task, size, mean, std, classes or args.NAME.",
        ),
    ] = None,
) -> None:
    """Write a starting spec.yaml for your photos and your model."""
    with _plain_errors():
        from xaibench.cli.starting import SPEC, write_starting_spec

        draft = write_starting_spec(folder, model, weights, known or [])
        terminal.say(SPEC.read_text("utf-8"))
        terminal.say(f"Wrote {SPEC}. {draft.advice}", "bold")
        terminal.say(f"Next: `xaibench check {SPEC}` estimates the time of `xaibench run {SPEC}`.")


@app.command()
def compare(
    first: Annotated[Path, typer.Argument(metavar="RUN_A")],
    second: Annotated[Path, typer.Argument(metavar="RUN_B")],
    out: Annotated[
        Path | None, typer.Option(help="For all changed predictions. Default: A-vs-B.csv.")
    ] = None,
    as_json: Annotated[bool, typer.Option("--json", help="Print JSON.")] = False,
    fail_if_worse: Annotated[
        bool, typer.Option("--fail-if-worse", help="Exit with 1 if B is shown to be worse.")
    ] = False,
    rebuild: Annotated[
        bool, typer.Option(help="Build both models, to try each on the other's cues.")
    ] = True,
) -> None:
    """Tell what changed between two runs, paired by photo."""
    with _plain_errors():
        from xaibench import api
        from xaibench.engine.files import write_atomically
        from xaibench.report.outputs import comparison_json, csv_file
        from xaibench.spec.resolver import active_resolver

        with redirect_stdout(sys.stderr):  # a user's network may print
            comparison = api.compare(first, second, rebuild)
        out = out or Path(f"{first.resolve().name}-vs-{second.resolve().name}.csv")
        write_atomically(out, csv_file(comparison.changed))
        if as_json:
            print(comparison_json(comparison).decode(), end="")
        else:
            writer = active_resolver().registry.call("xaibench_report_writer", "show a comparison")
            terminal.say(f"A is {first}, and B is {second}.")
            terminal.show_results(comparison, writer, alarm="red")
            if len(comparison.changed):
                terminal.say(f"All changed predictions are in {out}.")
    raise typer.Exit(1 if fail_if_worse and comparison.worse else 0)


@app.command()
def export(
    run: Annotated[Path, typer.Argument(metavar="RUN")],
    folder: Annotated[Path, typer.Argument(metavar="FOLDER")],
    explainer: Annotated[str | None, typer.Option(metavar="ID", help="Default: all.")] = None,
    plugins: Plugins = None,
) -> None:
    """Write an overlay for each map of a run, at its photo's own size."""
    with _plain_errors():
        from xaibench.engine.folder import open_run
        from xaibench.spec.resolver import Resolver

        asked = {"run": open_run(run), "folder": folder, "explainer": explainer}
        registry = _registry(plugins)
        with Resolver(registry, Path.cwd()).activated():
            files = registry.call("xaibench_export", "export overlays", **asked)
        terminal.say(f"Overlays written to {folder}: {len(files)}.")


@app.command()
def schema(plugins: Plugins = None) -> None:
    """Print a JSON Schema of specs, for editors."""
    with _plain_errors():
        from xaibench.spec.json_schema import json_schema

        print(json.dumps(json_schema(_registry(plugins)), indent=1))


@app.command()
def new_plugin(name: str) -> None:
    """Write a plugin package, with tests, in the current folder."""
    with _plain_errors():
        asked = {"name": name, "folder": Path.cwd()}
        path = _registry(None).call("xaibench_new_plugin", "write a plugin", **asked).name
        terminal.say(f"Wrote {path}. Try it: pip install -e ./{path} pytest && pytest {path}")
