"""The commands that read the ledger. They share their filters."""

import sys
from pathlib import Path
from typing import Annotated, Any

import typer

from relay.cli.common import Format, clear_errors
lazy from relay.cli import report, requests
lazy from relay.cli.following import Follower
lazy from relay.cli.ledger import chosen_filters, chosen_groupings, chosen_zone, opened
lazy from relay.config.loading import budgets_of
lazy from relay.ledger import budgets, queries, reports
lazy from relay.ledger import cuts as cuts_found
lazy from relay.ledger.filters import Filters


def _text(explanation: str, metavar: str = "TEXT") -> Any:
    return typer.Option(metavar=metavar, help=explanation)


Text = str | None
Troubled = Annotated[bool, typer.Option("--troubled", help="Only those not completed at one attempt.")]
Outcome = Annotated[Text, _text("completed, incomplete, truncated, failed, cancelled, rejected or open.")]
Reason = Annotated[Text, _text("Why the request ended, such as adapter_eof.")]
Lost = Annotated[Text, _text("Why one of its attempts gave no answer, such as adapter_eof or overtaken.")]
Upstream = Annotated[Text, _text("The upstream of any attempt.")]
Model = Annotated[Text, _text("The model that the client asked for.")]
Client = Annotated[Text, _text("A name under clients: in the configuration.")]
Route = Annotated[Text, _text("A route's model pattern.")]
Dialect = Annotated[Text, _text("Such as chat, responses or messages.")]
Transport = Annotated[Text, _text("sse, json, websocket or passthrough.")]
TraceId = Annotated[Text, _text("The trace id of a traceparent header.")]
Since = Annotated[Text, _text("An age (15m, 24h, 7d), a date or time, today, yesterday, month or last-month.", "TIME")]
Until = Annotated[Text, _text("Only before this; written like --since.", "TIME")]
Zone = Annotated[Text, _text("The time zone of those dates, and of days and months. [default: UTC]", "ZONE")]
Output = Annotated[Format, typer.Option("--format", help="How to print it.")]
Ledger = Annotated[Text, _text("The ledger to read: a URL, or an SQLite file.", "URL")]
Config = Annotated[Path | None, _text("Read the ledger that this file names.", "FILE")]


def show_requests(
    context: typer.Context,
    request_id: Annotated[
        Text, typer.Argument(metavar="[ID]", help="The relay's or a provider's id, or an error message that holds one.")
    ] = None,
    troubled: Troubled = False,
    outcome: Outcome = None,
    reason: Reason = None,
    lost: Lost = None,
    upstream: Upstream = None,
    model: Model = None,
    client: Client = None,
    route: Route = None,
    dialect: Dialect = None,
    transport: Transport = None,
    trace_id: TraceId = None,
    since: Since = None,
    until: Until = None,
    tz: Zone = None,
    limit: Annotated[int, typer.Option(metavar="N", min=0, max=1_000_000, help="The newest N.")] = 20,
    follow: Annotated[bool, typer.Option("--follow", "-f", help="Then print each request as it finishes.")] = False,
    form: Output = Format.TABLE,
    ledger: Ledger = None,
    config: Config = None,
) -> None:
    """List recent requests, or show one with its attempts."""
    filters = chosen_filters(context.params)
    if request_id is not None and (follow or filters != Filters()):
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
        elif not (rows := queries.look_up(database, request_id.strip(), max(2, limit))):
            raise SystemExit(f"relay: no request in {database.name} has this id")
        elif len(rows) == 1:
            requests.print_one(rows[0], form)
        else:
            requests.print_list(rows, rows, form, following=False)


def show_report(
    context: typer.Context,
    by: Annotated[
        list[str] | None,
        _text(
            "One line for each upstream, model, client, day, month, route, dialect, transport, outcome or reason. "
            "Join several with commas. [default: upstream]",
            "NAMES",
        ),
    ] = None,
    cuts: Annotated[bool, typer.Option("--cuts", help="A text about cut answers, for a support ticket.")] = False,
    only_budgets: Annotated[bool, typer.Option("--budgets", help="Only the budgets in --config.")] = False,
    troubled: Troubled = False,
    outcome: Outcome = None,
    reason: Reason = None,
    lost: Lost = None,
    upstream: Upstream = None,
    model: Model = None,
    client: Client = None,
    route: Route = None,
    dialect: Dialect = None,
    transport: Transport = None,
    trace_id: TraceId = None,
    since: Since = None,
    until: Until = None,
    tz: Zone = None,
    form: Output = Format.TABLE,
    ledger: Ledger = None,
    config: Config = None,
) -> None:
    """Sum up requests, truncation, tokens and cost.

    CUT% is the share of attempts that upstreams cut, and SEEN% the share of requests that clients got cut. SAVED
    counts requests answered after a cut or an error. WASTED is what cut, failed and overtaken attempts cost.
    """
    filters, names = chosen_filters(context.params), chosen_groupings(by or ["upstream"])
    if cuts + only_budgets + bool(by) > 1:
        raise typer.BadParameter("give only one of --by, --cuts and --budgets")
    if only_budgets and (config is None or filters != Filters(client=client)):
        raise typer.BadParameter("--budgets needs --config, and takes no filter but --client")
    if outcome == "open":
        raise typer.BadParameter("a report counts finished requests, so none is open")
    with clear_errors(), opened(ledger, config) as database:
        if cuts:
            report.print_cuts(cuts_found.by_upstream(database, filters), form)
            return
        given = budgets_of(config) if config and (only_budgets or form is Format.TABLE) else {}
        standing = budgets.standing(database, {name: given[name] for name in given if client in (None, name)})
        if only_budgets:
            report.print_budgets(standing, form)
            return
        report.print_report(reports.report(database, names, filters, chosen_zone(tz)), names, form)
        if standing:
            print()
            report.print_budgets(standing, form)
