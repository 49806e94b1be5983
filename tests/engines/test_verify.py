import pyarrow as pa
import pyarrow.parquet as pq

from privsql.engines import tables


def test_all_faults_are_reported_at_once_with_their_lines(steward):
    message = steward.fault(
        """places: {protection: public, key: id}
 t:
   protection: noise
   key: id
   unit: who
   columns:
     place: {references: places}
     age: {bounds: [0, 120]}
     sex: {values: [f, m]}
     size: {bounds: [0, 0.5]}
 u: {protection: noise, unit: persn}
 v: {protection: public, file: none.csv}""",
        places=pa.table({"id": [1]}),
        t=pa.table(
            {
                "id": [1, 1, None],
                "who": [1, 2, None],
                "place": [1, None, 9],
                "age": [30, None, 130],
                "sex": ["f", None, "x"],
                "size": [0, 0, 0],
            }
        ),
        u=pa.table({"person": [1]}),
    )
    expected = [
        "8: tables.t.key: 1 row (NULL): the key is missing",
        "8: tables.t.key: 2 rows ('1'): the key is not unique",
        "9: tables.t.unit: 1 row (NULL): no person",
        "11: tables.t.columns.place.references: 1 row ('9'): no such row in `places`",
        "12: tables.t.columns.age.bounds: 1 row ('130'): outside the bounds",
        "13: tables.t.columns.sex.values: 1 row ('x'): not among the values",
        "14: tables.t.columns.size.bounds: 0.5 does not fit the served column, which is BIGINT",
        "15: tables.u.unit: the data has no column `persn`. Did you mean `person`?",
        "16: tables.v.file: there is no file",
    ]
    found = [line.partition("p.yaml:")[2] for line in message.splitlines()]
    assert [line[: len(start)] for line, start in zip(found, expected, strict=True)] == expected


def test_a_reference_needs_a_comparable_type(steward):
    message = steward.fault(
        "places: {protection: public, key: id}\n "
        "t: {protection: noise, unit: row, columns: {place: {references: places}}}",
        places=pa.table({"id": [1]}),
        t=pa.table({"place": ["1"]}),
    )
    assert "place is VARCHAR, but id in `places` is BIGINT. Give both the same `type`" in message


def test_a_composite_reference_is_whole_or_absent(steward):
    policy = """places: {protection: public, key: [a, b]}
 t: {protection: noise, unit: row, references: [{columns: [a, b], table: places}]}"""
    places = pa.table({"a": [1], "b": [2]})
    assert (
        steward.open(policy, places=places, t=pa.table({"a": [1, None], "b": [2, None]})).read("t").num_rows
        == 2
    )
    assert "1 row ('9'/NULL)" in steward.fault(
        policy, places=places, t=pa.table({"a": [1, 9], "b": [2, None]})
    )


def test_a_reference_may_not_lead_to_a_dropped_row(steward):
    policy = "t: {protection: noise, key: id, unit: who, unowned: drop, columns: {reply_to: {references: t}}}"
    rows = pa.table({"id": [1, 2], "who": [None, 5], "reply_to": [None, 1]})
    assert "1 row ('1'): no such row in `t`" in steward.fault(policy, t=rows)


def test_a_hidden_key_is_verified_too(steward):
    policy = "t: {protection: noise, key: id, unit: id, columns: {id: {hidden: true, type: INT}}}"
    assert "not unique" in steward.fault(policy, t=pa.table({"id": ["1", "01"], "x": [0, 0]}))


def test_damage_is_found_on_opening_and_not_by_a_query(steward):
    path = steward.folder / "t.parquet"
    pq.write_table(pa.table({"id": [1], "note": ["spoilt"]}), path, compression=None, write_statistics=False)
    path.write_bytes(path.read_bytes().replace(b"spoilt", b"\xff" * 6))
    assert "cannot read the data" in steward.fault("t: {file: t.parquet, protection: noise, unit: id}")


def test_verification_is_remembered_until_data_or_entry_changes(steward, monkeypatch):
    verified = []
    verify = tables.verify
    monkeypatch.setattr(tables, "verify", lambda *given: verified.append(given[2]) or verify(*given))

    def opening(policy):
        verified.clear()
        steward.open(policy)
        return verified

    policy = """places: {file: places.csv, protection: public, key: id}
 t: {file: t.csv, protection: noise, unit: row, columns: {place: {references: places}}}"""
    steward.write("places.csv", "id\n1\n2\n")
    steward.write("t.csv", "place\n1\n2\n")
    assert opening(policy) == ["places", "t"]
    assert opening(policy) == []
    assert opening(policy.replace("unit: row", "unit: place")) == ["t"]
    steward.write("places.csv", "id\n1\n3\n")
    for _ in range(2):
        assert "no such row in `places`" in steward.fault(policy)
