"""The `Task`, `Rollback` and `Runbook` workflows.

Histories outlive releases. Guard any change to the commands that these issue with
`workflow.patched`, and keep the saved histories in the tests replaying.
"""
