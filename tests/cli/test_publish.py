import json

from tests.support import write_policy


def test_a_view_is_published_kept_and_replaced(run, policy, ask):
    def publish(*arguments):
        status, out, err = run("publish", policy, *arguments, "--format", "json")
        (copy,) = json.loads(out)
        assert (status, copy["table"], copy["k"], copy["rows"] + copy["suppressed_rows"]) == (
            0,
            "extract",
            20,
            600,
        )
        return copy["status"], err

    assert publish() == ("published", "")
    rows = ask("FROM extract")
    status, err = publish("extract")
    assert (status, "--replace" in err, ask("FROM extract")) == ("kept", True, rows)
    status, err = publish("--replace")
    assert (status, "intersect" in err) == ("replaced", True)
    assert ask("FROM extract").out != rows.out

    log = json.loads(run("budget", policy, "--log", "-f", "json").out)
    assert [entry["event"] for entry in log if entry["analyst"] is None] == ["published", "replaced"]


def test_a_table_that_is_no_view(run, policy):
    status, out, err = run("publish", policy, "extrakt")
    assert (status, out) == (1, "")
    assert "Did you mean `extract`?" in err


def test_nothing_to_publish(run, policy, tmp_path):
    status, _, err = run("publish", write_policy(tmp_path, "t: {file: people.csv, protection: public}"))
    assert status == 0
    assert "nothing to publish" in err
