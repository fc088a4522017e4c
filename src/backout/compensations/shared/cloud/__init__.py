"""What gcloud and az have in common: `create` is undone by `delete` at the same address.

Neither tool's commands are listed here. Each command's own help says which arguments name a
resource, so new services work without a new release.
"""
