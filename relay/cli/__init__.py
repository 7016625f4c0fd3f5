"""The command line. Imports are lazy, so that a command loads only what it needs."""

from pathlib import Path
from typing import Annotated
lazy import asyncio
lazy from importlib.metadata import version

import typer

from relay.cli import reading
from relay.cli.common import clear_errors
lazy from relay import config as configuration
lazy from relay import server
lazy from relay.cli.demo import run as show_faults
lazy from relay.cli.keys import print_new_key
lazy from relay.cli.probe import run as run_probes
lazy from relay.evidence.capture import Capture
lazy from relay.evidence.replay import replay as replayed
lazy from relay.faults import orders, provider

DEFAULT_UPSTREAM = "https://api.openai.com/v1"

app = typer.Typer(
    help="An OpenAI-compatible reverse proxy that never lets a cut stream look whole.",
    no_args_is_help=True,
    add_completion=False,
    pretty_exceptions_enable=False,  # its tracebacks can show locals
    rich_markup_mode=None,
)

Host = Annotated[str, typer.Option(help="The address to listen on.")]
Port = Annotated[int, typer.Option(min=0, max=65535, help="The port to listen on.")]


def _print_version(asked: bool) -> None:
    if asked:
        typer.echo(f"relay {version('relay')}")
        raise typer.Exit


@app.callback()
def _options(
    _: Annotated[bool, typer.Option("--version", callback=_print_version, help="Show the version and exit.")] = False,
) -> None:
    pass


@app.command()
def serve(
    upstream: Annotated[
        str | None,
        typer.Option(
            metavar="URL", help=f"One upstream, which gets each client's own key. [default: {DEFAULT_UPSTREAM}]"
        ),
    ] = None,
    config: Annotated[Path | None, typer.Option(metavar="FILE", help="A YAML file; see config.example.yaml.")] = None,
    speaks: Annotated[
        list[str] | None,
        typer.Option(
            metavar="DIALECT",
            help="What --upstream serves, the preferred one first: chat, responses or messages. Others are translated.",
        ),
    ] = None,
    host: Host = "127.0.0.1",
    port: Port = 8787,
    continuations: Annotated[
        int | None,
        typer.Option("--continue", metavar="N", min=0, max=100, help="Resume a cut answer up to N times."),
    ] = None,
    workers: Annotated[int, typer.Option(metavar="N", min=1, max=256, help="Processes that serve; one a core.")] = 1,
    replace: Annotated[
        bool, typer.Option("--replace", help="Take the port from a running relay, which finishes its requests.")
    ] = False,
) -> None:
    """Run the relay."""
    if upstream is not None and config is not None:
        raise typer.BadParameter("give --upstream or --config, not both")
    if speaks and upstream is None:
        raise typer.BadParameter("--speaks goes with --upstream. In a file, write speaks: under the upstream")

    def read_config() -> configuration.Config:
        url = DEFAULT_UPSTREAM if upstream is None else upstream
        settings = configuration.load(config) if config else configuration.for_upstream(url, speaks or ())
        if continuations is None:
            return settings
        policy = settings.policy.under(configuration.Policy(max_continuations=continuations))
        return settings.model_copy(update={"policy": policy})

    with clear_errors():
        server.run(read_config, host, port, workers=workers, replace=replace)


@app.command()
def check(
    file: Annotated[Path, typer.Argument(metavar="FILE")],
    show: Annotated[
        bool, typer.Option("--show", help="Print every setting as it was read, with secrets hidden.")
    ] = False,
    probe: Annotated[
        bool, typer.Option("--probe", help="Send each target a few tiny requests. They are billed.")
    ] = False,
    model: Annotated[str | None, typer.Option(metavar="NAME", help="For --probe, where the file names none.")] = None,
) -> None:
    """Validate a configuration file without serving."""
    if model and not probe:
        raise typer.BadParameter("--model goes with --probe")
    with clear_errors():
        settings = configuration.load(file)
    typer.echo(settings.shown() if show else f"{file}: ok. Upstreams: {', '.join(settings.upstreams)}.")
    if probe:
        raise typer.Exit(0 if run_probes(settings, model) else 1)


@app.command("key")
def make_key(name: Annotated[str, typer.Argument(metavar="NAME", help="The client's name.")]) -> None:
    """Make a client key, and print the lines to add to the configuration."""
    print_new_key(name)


app.command("requests")(reading.show_requests)
app.command("report")(reading.show_report)


@app.command()
def faults(
    host: Host = "127.0.0.1",
    port: Port = 8788,
    seed: Annotated[int | None, typer.Option(help="Makes the model `mix` repeatable.")] = None,
    capture: Annotated[
        Path | None, typer.Option(metavar="FILE", help="Answer every request with this captured cut instead.")
    ] = None,
) -> None:
    """Run a provider that misbehaves on request. The model name picks the fault."""
    loaded = _load_capture(capture) if capture else None
    manual = f"It answers {loaded.dialect} requests with {capture}." if loaded else orders.manual()
    typer.echo(f"A faulty provider at http://{host}:{port}/v1\n{manual}")
    provider.server(host, port, seed, loaded).run()


@app.command()
def replay(file: Annotated[Path, typer.Argument(metavar="FILE")]) -> None:
    """Show, frame by frame, how the verdict on a captured cut came about."""
    for line in replayed(_load_capture(file)):
        typer.echo(line)


def _load_capture(file: Path) -> Capture:
    try:
        return Capture.load(file)
    except ValueError as error:
        raise SystemExit(f"relay: {error}") from None


@app.command("demo")
def run_demo() -> None:
    """Show each fault directly and through a relay. Needs no key and no network."""
    asyncio.run(show_faults())
