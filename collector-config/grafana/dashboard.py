"""Writes otel-deadline.json, beside this file. Needs `grafana-foundation-sdk==0.0.21`."""

import json
from itertools import count
from pathlib import Path
from typing import Any
from urllib.parse import quote

from grafana_foundation_sdk.builders import bargauge, common, dashboard, prometheus, stat, table, timeseries
from grafana_foundation_sdk.cog.encoder import JSONEncoder
from grafana_foundation_sdk.models import common as shared
from grafana_foundation_sdk.models import dashboard as model
from grafana_foundation_sdk.models.prometheus import PromQueryFormat
from queries import (
    counted,
    lost_workers,
    one_of,
    percentile_by_task,
    series,
    share_undelivered,
    standing,
    verified_in_time,
)

from otel_deadline.judge import VERDICTS
from otel_deadline_processor import metrics

SOURCE = shared.DataSourceRef(type_val="prometheus", uid="${source}")
NEEDS_A_PERSON = [name for name, verdict in VERDICTS.items() if verdict.page or name == "timeout_risk"]
COLOURS = {
    "failed": "dark-red",
    "false_complete": "red",
    "deadline_exceeded": "dark-purple",
    "orphaned": "purple",
    "stalled": "dark-orange",
    "waiting_unrouted": "light-orange",
    "timeout_risk": "yellow",
    "bounded_stop": "#a67c52",
    "uncertain": "#6e6e6e",
    "waiting": "dark-blue",
    "working": "blue",
    "pending": "super-light-blue",
    "unverified": "super-light-green",
    "complete": "green",
}


def now(expr: str) -> prometheus.Dataquery:
    return prometheus.Dataquery().expr(expr).instant()


def over_time(expr: str, legend: str) -> prometheus.Dataquery:
    return prometheus.Dataquery().expr(expr).legend_format(legend).range()


def panel(kind: Any, title: str, description: str, width: int, *queries: prometheus.Dataquery) -> Any:
    targets = [query.ref_id(name) for name, query in zip("ABC", queries, strict=False)]
    return kind.Panel().title(title).description(description).datasource(SOURCE).span(width).height(8).targets(targets)


def link(title: str, url: str) -> dashboard.DashboardLink:
    built = dashboard.DashboardLink(title).type(model.DashboardLinkType.LINK).url(url).target_blank(True)
    return built.placement(None)  # type: ignore[arg-type]  # the SDK's default tucks it away in a menu


def mapped(texts: dict[str, str]) -> list[Any]:
    return [model.ValueMap({value: model.ValueMappingResult(text=text) for value, text in texts.items()})]


def setting(name: str, value: object) -> model.DynamicConfigValue:
    return model.DynamicConfigValue(name, value)


def colours(base: str, *steps: tuple[float, str]) -> dashboard.ThresholdsConfig:
    thresholds = [model.Threshold(value, colour) for value, colour in ((None, base), *steps)]
    return dashboard.ThresholdsConfig().mode(model.ThresholdsMode.ABSOLUTE).steps(thresholds)


def last_value() -> common.ReduceDataOptions:
    return common.ReduceDataOptions().calcs(["lastNotNull"])


def figure(title: str, description: str, expr: str, width: int = 6) -> Any:
    built = panel(stat, title, description, width, now(expr)).reduce_options(last_value())
    return built.graph_mode(shared.BigValueGraphMode.NONE).thresholds(colours("text"))


def bars(title: str, description: str, expr: str, by: str, unit: str) -> Any:
    built = panel(bargauge, title, description, 6, now(expr)).unit(unit).min(0).thresholds(colours("blue"))
    # Without a display name, Grafana hides the name of a lone bar.
    built.display_name(f"${{__field.labels.{by}}}").no_value("None")
    return built.orientation(shared.VizOrientation.HORIZONTAL).reduce_options(last_value())


def lines(title: str, description: str, unit: str, *queries: prometheus.Dataquery, width: int = 8) -> Any:
    legend = common.VizLegendOptions().show_legend(True).display_mode(shared.LegendDisplayMode.LIST)
    return panel(timeseries, title, description, width, *queries).unit(unit).min(0).legend(legend)


def stacked(title: str, description: str, query: prometheus.Dataquery, width: int) -> Any:
    built = lines(title, description, "short", query, width=width).decimals(0).no_value("None")
    built.draw_style(shared.GraphDrawStyle.BARS).fill_opacity(80).line_width(0)
    return built.stacking(common.StackingConfig().mode(shared.StackingMode.NORMAL))


def needs_a_person() -> Any:
    units = standing(metrics.UNITS, one_of("verdict", NEEDS_A_PERSON), by="verdict, service, task")
    query = now(f'label_replace({units} > 0, "action", "$1", "verdict", "(.*)")').format(PromQueryFormat.TABLE)
    columns = {"verdict": "Verdict", "service": "Service", "task": "Task", "Value": "Units", "action": "Next action"}
    layout = {
        "excludeByName": {"Time": True},
        "indexByName": {name: index for index, name in enumerate(columns)},
        "renameByName": columns,
    }
    verdict, service, task = (f"${{__data.fields.{name}:percentencode}}" for name in ("Verdict", "Service", "Task"))
    tags = quote('{"agent_run.verdict":"VERDICT","agent_run.task":"TASK"}').replace("VERDICT", verdict)
    why = link("Which runs, and why", f"${{stage:raw}}/?verdict={verdict}&service={service}&task={task}")
    traces = link("Traces in Jaeger", f"${{jaeger:raw}}/search?service=otel-deadline&tags={tags.replace('TASK', task)}")
    actions = mapped({name: VERDICTS[name].next_action or "" for name in NEEDS_A_PERSON})
    return (
        panel(
            table,
            "Needs a person now",
            "Verdicts to act on. A verdict links to its runs, a task to their traces.",
            18,
            query,
        )
        .no_value("Nothing")
        .with_transformation(model.DataTransformerConfig("organize", options=layout))
        .override_by_name("Verdict", [setting("links", [why.build()]), setting("custom.width", 160)])
        .override_by_name("Service", [setting("custom.width", 160)])
        .override_by_name("Task", [setting("links", [traces.build()]), setting("custom.width", 180)])
        .override_by_name("Units", [setting("custom.width", 70)])
        .override_by_name("Next action", [setting("mappings", actions)])
    )


def verdicts_over_time() -> Any:
    query = over_time(standing(metrics.UNITS, by="verdict") + " > 0", "{{verdict}}")
    built = stacked("Verdicts", "Runs and handoffs, each until 15 minutes after it settles.", query, 16)
    for verdict, colour in COLOURS.items():
        built.override_by_name(verdict, [setting("color", {"mode": "fixed", "fixedColor": colour})])
    return built.data_links([link("Which runs, and why", "${stage:raw}/?verdict=${__field.labels.verdict}")])


def overview() -> list[Any]:
    share = figure(
        "Runs verified in time",
        "Runs that are complete and not late, out of those that are complete or have fallen short, "
        "each until 15 minutes after it settles. Runs still going, or with nothing to check, are left out.",
        verified_in_time(),
    )
    findings = over_time(standing(metrics.FLAGGED, by="finding") + " > 0", "{{finding}}")
    return [
        needs_a_person(),
        share.unit("percentunit").no_value("No runs"),
        verdicts_over_time(),
        stacked("Findings", "Facts that stand beside a verdict.", findings, 8),
    ]


def how_runs_go() -> list[Any]:
    def slowest(title: str, description: str, metric: metrics.Metric, unit: str) -> Any:
        query = percentile_by_task(0.95, metric)
        return bars(f"{title}, p95", f"{description}, by task, over the chosen range.", query, "task", unit)

    budget = slowest("Budget used", "The share of the time allowed that went", metrics.BUDGET_USED, "percentunit")
    stops = counted(series(metrics.STOPS), by="cause") + " > 0"
    return [
        bars("Stop causes", "Why runs and handoffs stopped, over the chosen range.", stops, "cause", "short").decimals(
            0
        ),
        slowest("Handoff acceptance", "How long handoffs waited for a worker", metrics.ACCEPT_DURATION, "s"),
        budget.thresholds(colours("blue", (0.9, "orange"))),
        slowest("Waits", "How long closed waits lasted", metrics.WAIT_DURATION, "s"),
    ]


def what_goes_wrong() -> list[Any]:
    share = lines(
        "Share that did not deliver",
        "Runs that failed or fell short, out of those that are decided, each until 15 minutes after it settles. "
        "A line links to its task's report, which compares service versions.",
        "percentunit",
        over_time(share_undelivered(), "{{task}} in {{service}}"),
        width=10,
    )
    service, task = (f"${{__field.labels.{name}:percentencode}}" for name in ("service", "task"))
    tokens = counted(series(metrics.TOKENS), by="verdict") + " > 0"
    looped = standing(metrics.FLAGGED, 'finding="looped"')
    counts = (
        figure("Looped until stopped", "Runs and handoffs that a limit ended in a loop, as in Findings.", looped, 4),
        figure("Workers lost", "Runs and handoffs whose process died, over the chosen range.", lost_workers(), 4),
    )
    return [
        share.max(1).data_links([link("By service version", f"${{stage:raw}}/report?service={service}&task={task}")]),
        bars("Tokens", "What the runs that settled in the chosen range spent, by verdict.", tokens, "verdict", "short"),
        *(each.decimals(0).thresholds(colours("text", (1, "orange"))) for each in counts),
    ]


def stage_health() -> list[Any]:
    def tile(title: str, description: str, query: str) -> Any:
        return figure(title, description, query).height(4).no_value("Silent")

    def rate(metric: metrics.Metric, by: str, suffix: str = "") -> str:
        return f"sum by ({by}) (rate({series(metric, suffix=suffix)}[$__rate_interval]))"

    def per_second(title: str, description: str, metric: metrics.Metric) -> Any:
        [label] = metric.labels
        return lines(title, description, "cps", over_time(rate(metric, label), f"{{{{{label}}}}}"))

    clock = tile("Clock", "Held while the timers wait for the pipeline to recover.", f"max({series(metrics.HOLDING)})")
    store = tile("Store", "Down if any replica cannot use the database.", f"min({series(metrics.STORE_UP)})")
    lags = (
        over_time(f"histogram_quantile(0.95, {rate(metrics.EVIDENCE_LAG, 'le', '_bucket')})", "receipts, p95"),
        over_time(f"max({series(metrics.SWEEP_LAG)})", "judge"),
        over_time(f"max({series(metrics.WATERMARK_LAG)})", "timers"),
    )
    return [
        clock.mappings(mapped({"0": "Running", "1": "Held"})).thresholds(colours("text", (0, "green"), (1, "orange"))),
        store.mappings(mapped({"0": "Down", "1": "Up"})).thresholds(colours("red", (1, "green"))),
        tile("Store size", "The size of the database.", standing(metrics.STORE_SIZE)).unit("bytes"),
        tile("Verdict spans waiting", "Written, and not yet taken by the Collector.", standing(metrics.SPAN_BACKLOG)),
        per_second("Receipts", "Receipts a second, by what became of them.", metrics.RECEIPTS),
        per_second("Refused requests", "Whole requests refused a second, by cause.", metrics.REFUSED_REQUESTS),
        lines("Lag", "How old receipts are on arrival, and how far the judge and the timers trail.", "s", *lags),
    ]


def choice(label: str, matchers: str = "") -> dashboard.QueryVariable:
    return (
        dashboard.QueryVariable(label)
        .label(label.title())
        .datasource(SOURCE)
        .query(f"label_values({metrics.UNITS.prometheus_name}{matchers}, {label})")
        .refresh(model.VariableRefresh.ON_TIME_RANGE_CHANGED)
        .sort(model.VariableSort.ALPHABETICAL_ASC)
        .multi(True)
        .include_all(True)
        .all_value(".*")
        .current(model.VariableOption(text="All", value="$__all"))
    )


def address(name: str, url: str) -> dashboard.TextBoxVariable:
    variable = dashboard.TextBoxVariable(name).label(f"{name.title()} URL").default_value(url)
    return variable.current(model.VariableOption(text=url, value=url))


def render() -> str:
    board = (
        dashboard.Dashboard("Agent runs")
        .uid("otel-deadline")
        .tags(["otel-deadline"])
        .time("now-1h", "now")
        .refresh("30s")
        .tooltip(model.DashboardCursorSync.CROSSHAIR)
        .with_variable(dashboard.DatasourceVariable("source").label("Data source").type("prometheus"))
        .with_variable(choice("service"))
        .with_variable(choice("task", '{service=~"$service"}'))
        .with_variable(address("stage", "http://localhost:4418"))
        .with_variable(address("jaeger", "http://localhost:16686"))
        .link(link("Runs, worst first", "${stage:raw}/").icon("external link"))
        .link(link("How tasks are doing", "${stage:raw}/report").icon("external link"))
        .link(link("Jaeger", "${jaeger:raw}/search").icon("external link"))
    )
    identifiers = count(1)
    rows = {
        "Now": overview(),
        "How runs go": how_runs_go(),
        "What goes wrong": what_goes_wrong(),
        "The stage": stage_health(),
    }
    for title, panels in rows.items():
        board.with_row(dashboard.Row(title).id(next(identifiers)))
        for one in panels:
            board.with_panel(one.id(next(identifiers)))
    built = json.loads(JSONEncoder().encode(board.build()))
    for variable in built["templating"]["list"]:
        for key in ("auto", "auto_count", "auto_min"):  # The builder adds them, but only interval variables have them.
            del variable[key]
    return json.dumps(built, sort_keys=True, indent=2) + "\n"


if __name__ == "__main__":
    Path(__file__).with_name("otel-deadline.json").write_text(render(), encoding="utf-8")
