"""Builds a Superset dashboard over the demo's clinic, and checks what viewing it costs. Run `make superset`."""

import json
import sys
import tempfile
from pathlib import Path

from privsql.cli.demo import write_clinic
from tests.proxy.serving import Server
from tests.proxy.superset.instance import chromium, logged_in, superset

ANALYST = "bob"
VIRTUAL = """SELECT v.day, v.cost, p.district, p.condition, d.department
FROM visits v JOIN patients p USING (patient_id) JOIN departments d USING (department_id)"""


def metric(label, sql):
    return {"expressionType": "SQL", "sqlExpression": sql, "label": label, "hasCustomLabel": True}


def charts(patients, visits):
    """Each chart's name, dataset, width in twelfths and settings."""
    by_month = {"x_axis": "day", "time_grain_sqla": "P1M", "metrics": [metric("Visits", "COUNT(*)")]}
    by_month["x_axis_time_format"] = "%b"
    by_condition = {
        "x_axis": "condition",
        "metrics": [metric("Patients", "COUNT(*)")],
        "xAxisLabelRotation": 45,
    }
    figures = [
        metric("Visits", "COUNT(*)"),
        metric("± visits", "ROUND(margin(COUNT(*)))"),
        metric("Average cost", "ROUND(AVG(cost)::numeric, 1)"),
    ]
    by_department = {"query_mode": "aggregate", "groupby": ["department"], "metrics": figures}
    return [
        ("Visits by month", visits, 6, {"viz_type": "echarts_timeseries_line", **by_month}),
        ("Patients by condition", patients, 6, {"viz_type": "echarts_timeseries_bar", **by_condition}),
        ("Departments", visits, 12, {"viz_type": "table", **by_department}),
    ]


def layout(rows):
    """`rows` lists each row's charts, as ids and widths."""
    parts = {"DASHBOARD_VERSION_KEY": "v2"}

    def add(kind, id_, children=(), **meta):
        parts[id_] = {"type": kind, "id": id_, "children": list(children), "meta": meta}
        return id_

    def row(number, cells):
        ids = [add("CHART", f"CHART-{id_}", chartId=id_, width=width, height=42) for id_, width in cells]
        return add("ROW", f"ROW-{number}", ids, background="BACKGROUND_TRANSPARENT")

    add("ROOT", "ROOT_ID", [add("GRID", "GRID_ID", [row(n, cells) for n, cells in enumerate(rows)])])
    for id_, part in list(parts.items())[:0:-1]:
        for child in part["children"]:
            parts[child]["parents"] = [*part.get("parents", []), id_]
    return parts


def build(page, server):
    def send(method, path, **body):
        response = page.request.fetch(f"/api/v1/{path}", method=method, data=body)
        assert response.ok, response.text()
        return response.json()["id"]

    uri = f"postgresql://{ANALYST}:{server.password}@{server.host}:{server.port}/clinic"
    source = {
        "database": send("POST", "database/", database_name="Clinic", sqlalchemy_uri=uri),
        "schema": "public",
    }
    patients = send("POST", "dataset/", **source, table_name="patients")
    visits = send("POST", "dataset/", **source, table_name="visits in full", sql=VIRTUAL)
    dashboard = send("POST", "dashboard/", dashboard_title="The clinic in 2025", published=True)
    cells = []
    for name, dataset, width, settings in charts(patients, visits):
        params = json.dumps(
            {"datasource": f"{dataset}__table", "row_limit": 1000, "show_legend": False, **settings}
        )
        chart = {
            "slice_name": name,
            "viz_type": settings["viz_type"],
            "params": params,
            "dashboards": [dashboard],
        }
        cells.append((send("POST", "chart/", **chart, datasource_id=dataset, datasource_type="table"), width))
    district = {
        **{
            "id": "NATIVE_FILTER-district",
            "type": "NATIVE_FILTER",
            "name": "District",
            "filterType": "filter_select",
        },
        "targets": [{"datasetId": patients, "column": {"name": "district"}}],
        "controlValues": {"multiSelect": False},
        "defaultDataMask": {"extraFormData": {}, "filterState": {}},
        "scope": {"rootPath": ["ROOT_ID"], "excluded": []},
        "cascadeParentIds": [],
    }
    send(
        *("PUT", f"dashboard/{dashboard}"),
        position_json=json.dumps(layout([cells[:2], cells[2:]])),
        json_metadata=json.dumps({"native_filter_configuration": [district]}),
    )
    return f"/superset/dashboard/{dashboard}/"


def shown(page, action, requests):
    """Does `action`, waits until the charts are drawn, and gives the rows of each answer that Superset got."""
    responses = []

    def note(response):
        if "/api/v1/chart/data" in response.url:
            responses.append(response)

    page.on("response", note)
    action()
    for _ in range(1200):
        if len(responses) >= requests:
            break
        page.wait_for_timeout(100)
    page.remove_listener("response", note)
    assert len(responses) == requests, f"{len(responses)} of {requests} answers came"
    assert all(response.ok for response in responses), [response.text() for response in responses]
    answers = [response.json()["result"][0]["data"] for response in responses]
    assert all(answers), "a chart has no rows"
    page.locator(".dashboard-chart canvas").nth(1).wait_for()
    page.get_by_text("Pediatrics").wait_for()
    return sorted(map(json.dumps, answers))


def check(page, server, screenshot):
    def charges():
        return len(server.ledger("charged"))

    def choose_a_district():
        page.locator(".ant-select").first.click()
        page.get_by_title("Harbour").click()
        page.get_by_role("button", name="Apply filters").click()

    path = build(page, server)
    assert charges() == 0, "adding datasets and charts must be free"
    first = shown(page, lambda: page.goto(path), 4)
    assert charges() == 3, "each chart costs one query, and the drop-down nothing"
    filtered = shown(page, choose_a_district, 3)
    assert charges() == 6 and not set(filtered) & set(first), "a filter asks three new questions"

    assert shown(page, lambda: page.goto(path), 4) == first, "a reload must show the same numbers"
    assert shown(page, choose_a_district, 3) == filtered
    assert charges() == 6, "a reload must be free"
    assert len(server.ledger("repeated")) == 6, "the reload must reach privsql, not a cache of Superset's"
    assert not server.ledger("refused") and not server.events("fault")
    page.mouse.move(0, 0)
    page.wait_for_timeout(2000)  # the charts' animations
    page.screenshot(path=screenshot)
    print(f"Three charts cost 3 queries, a filter 3 more, and reloading both nothing. See {screenshot}.")


def main(programs, screenshot):
    chromium()
    with tempfile.TemporaryDirectory(prefix="privsql-superset-") as scratch:
        folder = Path(scratch)
        write_clinic(folder)
        policy = folder / "clinic.yaml"
        policy.write_text(policy.read_text() + "\nproxy: {previews: empty}\n")
        print("Starting Superset; this takes a minute or two.", flush=True)
        try:
            with (
                superset(Path(programs).absolute(), folder) as login,
                Server(policy) as server,
                logged_in(*login) as page,
            ):
                check(page, server, screenshot)
        except Exception:
            print((folder / "superset.log").read_text()[-3000:], file=sys.stderr)
            raise


if __name__ == "__main__":
    main(*sys.argv[1:])
