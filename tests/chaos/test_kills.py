"""The short forms of `make soak`."""

import pytest

from tests.chaos.soak import CASES, soak, summary
from tests.support.kubernetes import shared_plane

FEW = [
    ("files", "run", "caller"),
    ("files", "submit", "server"),
    ("files", "rollback", "worker"),
    ("aws", "run", "worker"),
    ("aws", "submit", "worker"),
    ("aws", "rollback", "worker"),
    ("kubernetes", "run", "caller"),
    ("kubernetes", "rollback", "server"),
]


@pytest.mark.timeout(1800)
@pytest.mark.parametrize(
    ("cases", "lanes"),
    [pytest.param(FEW, 2, id="few"), pytest.param(CASES * 3, 5, id="all", marks=pytest.mark.slow)],
)
def test_nothing_is_lost_repeated_or_half_written(request, proxy, moto, cases, lanes):
    results = soak(cases, 1, lanes, proxy, moto, shared_plane(request.config))
    print(summary(results))
    failures = [f"{result['case']} {result['failure']}" for result in results if result["failure"]]
    assert not failures, "\n\n".join(failures)
    assert sorted(tuple(result["case"]) for result in results if result["landed"]) == sorted(cases)
