import itertools

from appliance.workers import AHEAD, in_order


def test_endless_work_comes_in_order_and_runs_only_a_little_ahead():
    items = itertools.count()
    results = in_order(lambda n: n * n, items, 3)
    assert list(itertools.islice(results, 100)) == [n * n for n in range(100)]
    results.close()
    assert next(items) <= 100 + 3 * AHEAD
