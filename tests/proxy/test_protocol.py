"""The order of messages, as PostgreSQL's documentation gives it."""

import pytest

from tests.proxy.raw import FLUSH, SYNC, Raw, bind, describe, execute, message, parse, query, start_up

FIVE = "SELECT id FROM regions ORDER BY id"


@pytest.fixture
def raw(server):
    with Raw(server) as client:
        yield client.log_in("bob")


def charges(server):
    return len(server.ledger("charged", analyst="bob"))


def test_login_reports_the_settings_that_drivers_need(raw):
    reported = dict(body[:-1].decode().split("\0") for body in raw.bodies("S"))
    wanted = {
        "client_encoding": "UTF8",
        "DateStyle": "ISO, MDY",
        "integer_datetimes": "on",
        "TimeZone": "UTC",
    }
    assert wanted.items() <= reported.items()
    assert len(raw.bodies("K")[0]) == 8 and raw.status == "I"


def test_a_newer_protocol_is_negotiated_down(server):
    with Raw(server) as raw:
        raw.log_in(first=start_up(3 << 16 | 2, user="bob", **{"_pq_.new": "1"}))
        assert raw.greeting[0] == ("v", b"\0\3\0\0\0\0\0\1_pq_.new\0")
        assert raw.ask(query("SELECT 1")) == "TDCZ"


@pytest.mark.parametrize(
    ("sql", "replies"),
    [
        ("", "IZ"),
        (" ;; -- nothing", "IZ"),
        ("SELECT 1; SELECT ';' /* ; /* ; */ ; */; SELECT $x$;$x$", "TDCTDCTDCZ"),
        ("SELECT 1; SELECT nothing; SELECT 3", "TDCEZ"),
        ("SELECT 1 WHERE false", "TCZ"),
        ("SET application_name = 'x'", "CSZ"),
        ("SET application_name = 'x'; SELECT nothing", "CEZ"),
        ("SELECT 1; /* open", "EZ"),
        pytest.param("RESET ALL;" * 2000, "EZ", id="too many"),
        ("CLOSE ALL; UNLISTEN *; RESET ALL; DISCARD ALL; DEALLOCATE ALL", "CCCCCZ"),
    ],
)
def test_simple_queries(raw, sql, replies):
    assert raw.ask(query(sql)) == replies


def test_parse_bind_and_describe_run_nothing(server, raw):
    before = charges(server)
    sql = "SELECT tier, count(*) FROM people WHERE age > $1 GROUP BY 1"
    assert raw.ask(parse(sql), describe(b"S"), bind(b"21"), describe(b"P"), SYNC) == "1tT2TZ"
    assert raw.bodies("t") == [b"\0\1\0\0\0\x17"]
    described = raw.bodies("T")
    assert raw.ask(query(f"BEGIN; DECLARE c CURSOR FOR {sql.replace('$1', '22')}; ROLLBACK")) == "CCCZ"
    assert raw.ask(parse("SET epsilon = 7"), describe(b"S"), bind(), describe(b"P"), SYNC) == "1tn2nZ"
    assert charges(server) == before

    assert raw.ask(parse(sql), bind(b"21"), describe(b"P"), execute(), SYNC) == "12TDDCZ"
    assert raw.bodies("T") * 2 == described
    assert charges(server) == before + 1 and server.ledger("charged", analyst="bob")[-1].epsilon == 1


def test_a_paged_portal_runs_once(server, raw):
    raw.ask(query("SET reuse = off"))
    before = charges(server)
    sql = "SELECT region, count(*) FROM people JOIN regions r ON r.id = region GROUP BY 1"
    pages = [execute("p", 2)] * 4
    assert raw.ask(parse(sql), bind(portal="p"), *pages, SYNC) == "12DDsDDsDCCZ"
    assert raw.tags == ["SELECT 1", "SELECT 0"] and len(raw.bodies("N")) == 1
    assert charges(server) == before + 1
    assert raw.ask(execute("p"), SYNC) == "EZ" and raw.error[0] == "34000"


def test_a_portal_lasts_as_long_as_its_transaction(raw):
    raw.ask(query("BEGIN"))
    assert raw.ask(parse(FIVE), bind(portal="p"), execute("p", 3), SYNC) == "12DDDsZ"
    assert raw.ask(execute("p", 3), SYNC) == "DDCZ" and raw.cells == [b"3", b"4"]
    assert raw.ask(bind(portal="p"), SYNC) == "EZ" and raw.error[0] == "42P03"


def test_messages_after_an_error_are_skipped_until_sync(raw):
    failing = [parse("SELECT nothing"), bind(), execute()]
    assert raw.ask(*failing, parse("SELECT 1"), bind(), execute(), query("SELECT 1"), SYNC) == "12EZ"
    assert raw.ask(parse(""), bind(), describe(b"P"), execute(), SYNC) == "12nIZ"


def test_flush_delivers_without_ending_anything(raw):
    assert raw.ask(parse(FIVE), bind(), describe(b"P"), FLUSH, until="T") == "12T"
    assert raw.ask(execute(most=1), FLUSH, until="s") == "Ds"
    assert raw.ask(message(b"C", b"S", ""), message(b"C", b"P", "none"), execute(), SYNC) == "33DDDDCZ"


def test_each_column_has_its_own_format(raw):
    raw.ask(parse("SELECT 1, 2"), bind(formats=(0, 1)), execute(), SYNC)
    assert raw.bodies("D") == [b"\0\2" + b"\0\0\0\x011" + b"\0\0\0\4\0\0\0\2"]


def test_a_date_as_pgjdbc_sends_it(raw):
    sql = "SELECT count(*) FROM (SELECT DATE '1994-01-01' AS day) t WHERE day = $1"
    raw.ask(parse(sql), bind(b"1994-01-01 +02"), execute(), SYNC)
    assert raw.cells == [b"1"]


@pytest.mark.parametrize(
    ("messages", "state"),
    [
        ([parse("SELECT 1; SELECT 2")], "42601"),
        ([parse("SELECT 1", "s"), parse("SELECT 1", "s")], "42P05"),
        ([bind(statement="none")], "26000"),
        ([describe(b"P", "none")], "34000"),
        ([describe(b"X")], "08P01"),
        ([parse("SELECT $1", oids=[23]), bind()], "08P01"),
        ([parse("SELECT $1", oids=[23]), bind(b"x"), execute()], "22P02"),
        ([parse("SELECT $1", oids=[23]), bind(b"x", codes=[1]), execute()], "22P03"),
        ([parse("SELECT $1", oids=[25]), bind(b"\xff"), execute()], "22021"),
        ([parse("SELECT $1", oids=[1007]), bind(b"\0\0\0\1" + b"\x7f" * 16, codes=[1]), execute()], "22P03"),
        ([parse("SELECT $1", oids=[600]), bind(b"x", codes=[1]), execute()], "0A000"),
        ([parse("SELECT $999999999"), describe(b"S")], "42000"),
        ([parse("SELECT 1"), bind(formats=[2])], "08P01"),
        ([parse("SELECT 1"), bind(formats=[0, 0]), execute()], "08P01"),
        ([message(b"P", b"no end")], "08P01"),
        ([message(b"B", "", "", b"\xff\xff")], "26000"),
        ([message(b"E", "", bytes(9))], "08P01"),
        ([message(b"P", "", b"SELECT '\xff'\0", bytes(2))], "22021"),
    ],
)
def test_a_mistake_is_an_error_and_the_connection_goes_on(raw, messages, state):
    assert raw.ask(*messages, SYNC).endswith("EZ") and raw.error[0] == state
    assert raw.ask(query("SELECT 1")) == "TDCZ"


@pytest.mark.parametrize("data", [b"Q\0\0\0\0", b"Q\x7f\xff\xff\xff", b"Q\xff\xff\xff\xff", message(b"?")])
def test_broken_framing_ends_the_connection(raw, data):
    assert raw.ask(data) == "E" and raw.error[0] == "08P01"


@pytest.mark.parametrize(
    ("data", "state"),
    [
        (b"GET / HTTP/1.1\r\n\r\n", "08P01"),
        (start_up(2 << 16, user="bob"), "0A000"),
        (start_up(database="x"), "28000"),
        (message(b"", (3 << 16).to_bytes(4), b"user"), "08P01"),
        (start_up(user="bob") + query("SELECT 1"), "08P01"),
        (start_up(user="bob") + message(b"p", "PLAIN", bytes(4)), "08P01"),
        (start_up(user="cy") + message(b"p", "SCRAM-SHA-256", b"\0\0\0\1\xff"), "28P01"),
    ],
)
def test_a_broken_start_is_refused(server, data, state):
    with Raw(server) as raw:
        assert raw.ask(data).endswith("E") and raw.error[0] == state


def test_transactions_and_savepoints(raw):
    steps = [
        ("BEGIN ISOLATION LEVEL REPEATABLE READ, READ ONLY", "BEGIN", "T"),
        ("SET epsilon = 2; SAVEPOINT a; SET epsilon = 3; SAVEPOINT b", "SAVEPOINT", "T"),
        ("SELECT nothing", "42703", "E"),
        ("SELECT 1", "25P02", "E"),
        ("ROLLBACK TO a; SHOW epsilon", b"2", "T"),
        ("RELEASE b", "3B001", "E"),
        ("ROLLBACK TO SAVEPOINT a; RELEASE a; SET LOCAL epsilon = 4; SHOW epsilon", b"4", "T"),
        ("SHOW TRANSACTION ISOLATION LEVEL", b"repeatable read", "T"),
        ("COMMIT AND CHAIN; SHOW epsilon", b"2", "T"),
        ("SET epsilon = 5; SELECT nothing", "42703", "E"),
        ("COMMIT", "ROLLBACK", "I"),
        ("SHOW epsilon", b"2", "I"),
        ("SAVEPOINT a", "25P01", "I"),
    ]
    for sql, outcome, status in steps:
        replies = raw.ask(query(sql))
        found = raw.error[0] if "E" in replies else [*raw.tags, *raw.cells][-1]
        assert (found, raw.status) == (outcome, status), sql


def test_a_cursor_moves_both_ways(raw):
    raw.ask(query(f'DECLARE "My c" SCROLL CURSOR WITH HOLD FOR {FIVE}'))
    steps = {
        **{
            "FETCH 2 IN": "01",
            "FETCH": "2",
            "FETCH BACKWARD 5 FROM": "10",
            "FETCH 0": "",
            "FETCH ALL": "01234",
        },
        **{"FETCH PRIOR": "4", "FETCH RELATIVE -2": "2", "FETCH RELATIVE 0": "2", "MOVE FIRST": ""},
        **{"FETCH FORWARD 1": "1", "FETCH ABSOLUTE -2": "3", "FETCH ABSOLUTE 9": "", "FETCH -2": "43"},
    }
    for command, rows in steps.items():
        assert "E" not in raw.ask(query(f'{command} "My c"'))
        assert b"".join(raw.cells).decode() == rows, command
    assert raw.ask(query('CLOSE "My c"; FETCH "My c"')) == "CEZ"


def test_which_cursors_outlast_a_transaction(raw):
    assert raw.ask(query(f"DECLARE c CURSOR FOR {FIVE}")) == "EZ"
    raw.ask(
        query(f"BEGIN; DECLARE a CURSOR FOR {FIVE}; DECLARE b BINARY CURSOR WITH HOLD FOR {FIVE}; COMMIT")
    )
    raw.ask(query(f"BEGIN; DECLARE c CURSOR WITH HOLD FOR {FIVE}; ROLLBACK"))
    assert [raw.ask(query(f"FETCH {name}")) for name in "acb"] == ["EZ", "EZ", "TDCZ"]
    assert raw.cells == [bytes(4)]


def test_a_cursor_that_failed_is_not_charged_again(server, raw):
    before = charges(server)
    sql = "SELECT ('x' || count(*))::int FROM people"
    raw.ask(query(f"SET reuse = off; DECLARE c CURSOR WITH HOLD FOR {sql}"))
    assert [raw.ask(query("FETCH c")) and raw.error[0] for _ in range(2)] == ["22P02", "55000"]
    assert charges(server) == before + 1
