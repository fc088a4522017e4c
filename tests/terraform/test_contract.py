import pytest

from backout.testing import Contract, Scenario
from tests.terraform.conftest import data


class Change(Scenario):
    def __init__(self, project, before, after):
        self.project, self.context = project, project.context
        if before:
            project.apply(before)
        project.write(after)

    def observe(self):
        return self.project.inputs()

    def record(self, run):
        return self.project.record(run=run)

    def drift(self):
        self.project.write(data("a", '"a colleague"'))
        self.project.by_hand()

    def drift_again(self):
        self.project.write(data("a", '"the colleague again"'))
        self.project.by_hand()


class TestCreate(Contract):
    kinds = frozenset({"terraform:create"})

    @pytest.fixture
    def scenario(self, either):
        return Change(either, None, data("a"))


class TestUpdate(Contract):
    kinds = frozenset({"terraform:update"})

    @pytest.fixture
    def scenario(self, either):
        return Change(either, data("a"), data("a", '"2"'))
