"""The contract, for systems where setting a scenario up is much of a test's cost."""

from backout import testing


class Contract(testing.Contract):
    """Its first two tests begin alike, so they share one step and one undo."""

    test_undo_restores_the_state_and_a_second_undo_changes_nothing = None
    test_an_undo_can_be_undone_or_says_that_it_cannot = None

    def test_undo_restores_the_state_once_and_can_be_undone(self, scenario):
        testing._assert_redone(scenario, *testing._assert_undone_once(scenario))
