from tests.compatibility.comparison import as_recorded


def test_a_reply_may_gain_fields_and_rounding_but_nothing_else():
    recorded = {"bars": [{"gap": 1.0}], "offsets": {}}
    assert as_recorded({"bars": [{"gap": 1.0001, "new": 1}], "offsets": {}}, recorded) == recorded
    for change in ({"bars": [{"gap": 1.01}]}, {"bars": [{}]}, {"bars": []}, {"offsets": {"bars:0": 1}}):
        assert as_recorded(recorded | change, recorded) != recorded
