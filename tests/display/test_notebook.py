import pandas as pd
import pytest
from matplotlib.figure import Figure

import privsql
from tests.support import connect, spent

BY_TEAM = "SELECT team, count(*) AS n, avg(age) FROM t WHERE age > ? GROUP BY ALL ORDER BY 1"


@pytest.fixture
def connection(tmp_path):
    frame = pd.DataFrame({"team": ["<b>a", "$b^$"] * 1500, "age": [20, 30, 40] * 1000})
    table = "t: {protection: noise, unit: row, columns: {team: {values: ['<b>a', '$b^$']}, age: {bounds: [20, 40]}}}"
    with connect(tmp_path, table, {"t": frame}) as connection:
        yield connection


def test_margins_are_added_free_and_the_rows_stay_as_they_are(connection):
    cursor = connection.execute(BY_TEAM, [0])
    page, shown = cursor._repr_html_(), cursor.shown()
    assert page.count("±") == 2 * cursor.rowcount
    assert ("&lt;b&gt;a" in page, "<b>" in page, "This cost epsilon 1" in page) == (True, False, True)
    asked = BY_TEAM.replace("n, avg(age)", "n, margin(n), avg(age), margin(avg(age))")
    assert shown.rows.columns == connection.execute(asked, [0]).arrow().columns
    assert (len(cursor.fetchone()), spent(connection)) == (3, 1)


@pytest.mark.parametrize("setting", ["SET epsilon = 2", "SET reuse = off", "SET mechanism = 'laplace'"])
def test_showing_never_spends_or_mixes_up_answers(connection, setting):
    cursor = connection.execute(BY_TEAM, [0])
    connection.execute(setting)
    assert ("±" in cursor._repr_html_(), spent(connection)) == (False, 1)
    connection.execute(BY_TEAM, [0])
    assert "±" not in cursor.execute("SELECT 1")._repr_html_()


def test_another_stored_answer_s_margins_are_not_borrowed(connection):
    first = connection.execute(BY_TEAM, [0])
    connection.execute("SET epsilon = 2")
    connection.execute(BY_TEAM, [0])
    assert "±" not in first._repr_html_()


@pytest.mark.parametrize(
    ("sql", "margins"),
    [
        ("SELECT count(*) AS n, margin(n) FROM t", 1),
        ("SELECT count(*) FILTER (age > 25), median(age) FROM t", 2),
        ("SELECT round(avg(age)) FROM t", 0),
        ("SELECT max(n) FROM (SELECT count(*) AS n FROM t GROUP BY team)", 0),
        ("SELECT count(*) AS margin FROM (VALUES (1))", 0),
        ("SHOW BUDGET", 0),
        ("SET epsilon = 1", 0),
    ],
)
def test_which_columns_get_margins(connection, sql, margins):
    assert connection.execute(sql)._repr_html_().count("±") == margins


def test_bars_have_the_margins_as_error_bars(connection):
    cursor = connection.execute(BY_TEAM + " LIMIT 2", [0])
    axes = cursor.plot(y="n", ax=Figure().subplots())
    axes.figure.draw_without_rendering()
    (errors, bars), rows = axes.containers, cursor.shown().rows
    assert [bar.get_height() for bar in bars] == rows["n"].to_pylist()
    halves = [(high[1] - low[1]) / 2 for low, high in errors.lines[2][0].get_segments()]
    assert halves == pytest.approx(rows.column(2).to_pylist())
    with pytest.raises(privsql.ProgrammingError, match="no column m"):
        cursor.plot(y="m")


def test_a_second_key_gives_a_line_each(connection):
    sql = "SELECT age, team, count(*) FROM t GROUP BY ALL HAVING count(*) > 100"
    axes = connection.execute(sql).plot(ax=Figure().subplots())
    assert [list(series.lines[0].get_xdata()) for series in axes.containers] == [[20, 30, 40]] * 2
