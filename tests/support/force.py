"""A forced plan that someone overtakes before it is confirmed."""


def force_overtaken(product, colleague):
    """Force the task's only change, with `colleague` acting after the plan. Returns its item."""
    [item] = (change["item"] for change in product.changes())
    state = product.json("rollback", "--item", item, "--force", item)
    assert "force overrides" in str(state["items"])
    colleague()
    report = product.json("confirm", state["rollback"], "--plan", state["plan"], expect=1)
    [ended] = report["items"]
    assert ended["result"] == "failed" and "changed after the plan" in ended["detail"]
    return item
