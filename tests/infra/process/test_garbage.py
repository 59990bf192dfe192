import gc
import weakref

from headstart.infra.process import garbage


class Cycle:
    def __init__(self):
        self.itself = self


def test_what_survives_a_slow_collection_is_passed_over_until_a_thaw(monkeypatch):
    monkeypatch.setattr(garbage, "SLOW_SECONDS", 0)
    monkeypatch.setattr(garbage, "FREEZES_BEFORE_THAW", 2)
    gc.freeze()  # or the first collection would walk through all that the tests have imported
    with garbage.short_collections():
        cycle = Cycle()
        alive = weakref.ref(cycle)
        gc.collect()
        assert not any(each is cycle for each in gc.get_objects())
        del cycle
        gc.collect()
        assert alive()
        gc.collect()
        gc.collect()
        assert not alive()
    assert gc.get_freeze_count() == 0


def test_a_quick_collection_freezes_nothing(monkeypatch):
    monkeypatch.setattr(garbage, "SLOW_SECONDS", 1000)
    gc.freeze()
    with garbage.short_collections():
        cycle = Cycle()
        gc.collect()
        assert any(each is cycle for each in gc.get_objects())
