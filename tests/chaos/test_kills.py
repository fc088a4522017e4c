"""The short form of `make soak`."""

import pytest

from tests.chaos.soak import CASES, soak, summary
from tests.support.kubernetes import shared_plane


@pytest.mark.timeout(1800)
def test_nothing_is_lost_repeated_or_half_written(request, proxy, moto):
    results = soak(CASES, 1, 3, proxy, moto, shared_plane(request.config))
    print(summary(results))
    failures = [f"{result['case']} {result['failure']}" for result in results if result["failure"]]
    assert not failures, "\n\n".join(failures)
    assert sorted(tuple(result["case"]) for result in results if result["landed"]) == sorted(CASES)
