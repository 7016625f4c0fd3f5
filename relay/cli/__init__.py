"""The command line. Each command imports what it needs, so that the others start quickly."""

import sys
from pathlib import Path
from typing import Annotated, Any, Literal

import typer

from relay.cli.common import Format, clear_errors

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
Ledger = Annotated[str | None, typer.Option(metavar="URL", help="The ledger to read: a URL, or an SQLite file.")]
LedgerConfig = Annotated[Path | None, typer.Option(metavar="FILE", help="Read the ledger that this file names.")]
Since = Annotated[str | None, typer.Option(metavar="TIME", help="An age (15m, 24h, 7d), or a UTC date or time.")]
Until = Annotated[str | None, typer.Option(metavar="TIME", help="Only before this; written like --since.")]
Output = Annotated[Format, typer.Option("--format", help="How to print it.")]


def _filter(explanation: str) -> Any:
    return typer.Option(metavar="TEXT", help=explanation)


def _print_version(asked: bool) -> None:
    if asked:
        from importlib.metadata import version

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
    from relay import config as configuration
    from relay import server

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
) -> None:
    """Validate a configuration file without serving."""
    from relay import config

    with clear_errors():
        settings = config.load(file)
    typer.echo(settings.shown() if show else f"{file}: ok. Upstreams: {', '.join(settings.upstreams)}.")


@app.command("key")
def make_key(name: Annotated[str, typer.Argument(metavar="NAME", help="The client's name.")]) -> None:
    """Make a client key, and print the lines to add to the configuration."""
    from relay.cli import keys

    keys.print_new_key(name)


@app.command("requests")
def show_requests(
    request_id: Annotated[str | None, typer.Argument(metavar="[ID]", help="From x-relay-request-id.")] = None,
    troubled: Annotated[bool, typer.Option("--troubled", help="Only those not completed at one attempt.")] = False,
    outcome: Annotated[
        str | None, _filter("completed, incomplete, truncated, failed, cancelled, rejected or open.")
    ] = None,
    reason: Annotated[str | None, _filter("Why the request ended, such as adapter_eof.")] = None,
    upstream: Annotated[str | None, _filter("The upstream of any attempt.")] = None,
    model: Annotated[str | None, _filter("The model that the client asked for.")] = None,
    client: Annotated[str | None, _filter("A name under clients: in the configuration.")] = None,
    route: Annotated[str | None, _filter("A route's model pattern.")] = None,
    dialect: Annotated[str | None, _filter("Such as chat, responses or messages.")] = None,
    transport: Annotated[str | None, _filter("sse, json, websocket or passthrough.")] = None,
    trace_id: Annotated[str | None, _filter("The trace id of a traceparent header.")] = None,
    since: Since = None,
    until: Until = None,
    limit: Annotated[int, typer.Option(metavar="N", min=0, max=1_000_000, help="The newest N.")] = 20,
    follow: Annotated[bool, typer.Option("--follow", "-f", help="Then print each request as it finishes.")] = False,
    form: Output = Format.TABLE,
    ledger: Ledger = None,
    config: LedgerConfig = None,
) -> None:
    """List recent requests, or show one with its attempts."""
    from relay.cli import requests
    from relay.cli.following import Follower
    from relay.cli.ledger import moment, opened
    from relay.ledger import queries

    try:
        filters = queries.Filters(
            outcome=outcome,
            reason=reason,
            upstream=upstream,
            model=model,
            client=client,
            route=route,
            dialect=dialect,
            transport=transport,
            trace_id=trace_id,
            troubled=troubled,
            since=moment("--since", since),
            until=moment("--until", until),
        )
    except ValueError as error:
        raise typer.BadParameter(str(error)) from None
    if request_id is not None and (follow or filters != queries.Filters()):
        raise typer.BadParameter("an ID goes without filters and --follow")
    if follow and outcome == "open":
        raise typer.BadParameter("--follow prints finished requests, so none is open")
    with clear_errors(), opened(ledger, config) as database:
        if follow:
            sys.stdout.reconfigure(line_buffering=True)  # type: ignore[union-attr]
            follower = Follower(database, filters, limit)
            requests.print_list(follower, follower.backlog, form, following=True)
        elif request_id is None:
            rows = queries.newest(database, filters, limit)
            requests.print_list(rows, rows, form, following=False)
        elif row := queries.one(database, request_id):
            requests.print_one(row, form)
        else:
            raise SystemExit(f"relay: no request in {database.name} has this id")


@app.command("report")
def show_report(
    by: Annotated[Literal["upstream", "model", "client", "day"], typer.Option(help="One line for each.")] = "upstream",
    since: Since = None,
    until: Until = None,
    form: Output = Format.TABLE,
    ledger: Ledger = None,
    config: LedgerConfig = None,
) -> None:
    """Sum up requests, truncation, tokens and cost.

    CUT% is the share of attempts that upstreams cut, and SEEN% the share of requests that clients got cut. SAVED
    counts requests answered after a lost attempt. WASTED is what cut and failed attempts cost.
    """
    from relay.cli import report
    from relay.cli.ledger import moment, opened
    from relay.ledger import queries

    period = moment("--since", since), moment("--until", until)
    with clear_errors(), opened(ledger, config) as database:
        report.print_report(queries.report(database, by, *period), by, form)


@app.command()
def faults(
    host: Host = "127.0.0.1",
    port: Port = 8788,
    seed: Annotated[int | None, typer.Option(help="Makes the model `mix` repeatable.")] = None,
) -> None:
    """Run a provider that misbehaves on request. The model name picks the fault."""
    from relay.faults import orders, provider

    typer.echo(f"A faulty provider at http://{host}:{port}/v1\n{orders.manual()}")
    provider.server(host, port, seed).run()


@app.command("demo")
def run_demo() -> None:
    """Show each fault directly and through a relay. Needs no key and no network."""
    import asyncio

    from relay.cli import demo

    asyncio.run(demo.run())
