import pytest

from backout import testing
from backout.testing import Scenario
from tests.support.contract import Contract
from tests.terraform.conftest import data, output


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


class Move(Scenario):
    def __init__(self, project):
        self.project, self.context = project, project.context
        project.write(data("a"))
        project.by_hand()

    def observe(self):
        return self.project.resources()

    def record(self, run):
        return self.project.record("state mv terraform_data.a terraform_data.b", run)

    def drift(self):
        self.project.write(data("b"))
        self.project.by_hand("apply -auto-approve -replace terraform_data.b")
        self.project.write(data("a"))

    drift_again = drift


class TestMove(testing.Contract):
    kinds = frozenset({"terraform:move"})

    @pytest.fixture
    def scenario(self, project):
        return Move(project)

    def test_an_undo_can_be_undone_or_says_that_it_cannot(self, scenario):
        """A redo needs the files to change as well."""
        changes = scenario.record("whole")
        after = scenario.observe()
        redo = scenario.project.undo(changes)
        scenario.project.write(data("b"))
        scenario.project.undo(redo)
        assert scenario.observe() == after


class Outputs(Change):
    def __init__(self, project):
        super().__init__(project, output("o", "1"), output("o", '"2"') + output("new", "[]"))

    def observe(self):
        return self.project.outputs()

    def drift(self, value="3"):
        self.project.write(output("o", value))
        self.project.by_hand()

    def drift_again(self):
        self.drift("4")


class TestOutputs(Contract):
    kinds = frozenset({"terraform:outputs"})

    @pytest.fixture
    def scenario(self, project):
        return Outputs(project)
