"""The part of a text that history may hold. Whatever no rule here allows is left out."""
