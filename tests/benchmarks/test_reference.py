import pytest

from tests.benchmarks import reference, workload


@pytest.mark.slow
def test_the_benchmark_and_its_peers_give_the_same_transitions():
    transitions, _ = reference.compare(workload.small_fences(3_000, 200, 600), None, 5_000, 100, repeats=1)
    assert transitions > 100
