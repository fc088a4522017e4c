"""The plan of a large apply, as a person reads it."""

from backout.model.rollback import RollbackState
from backout.reports.plans import plan_lines
from tests.kubernetes.bench import config_map, deployment, documents, manifest


def test_145_items_have_totals_and_values_and_kubectls_bookkeeping_is_one_row(product, kube):
    def changing(level, replicas, password):
        env = [{"name": "LEVEL", "value": level}, {"name": "DB_PASSWORD", "value": password}]
        return [
            *(config_map(f"app-{n}", level=level) for n in range(43)),
            deployment("web", replicas, env=env),
            manifest("v1", "Secret", "db", stringData={"k": password}),
        ]

    same = [config_map(f"same-{n}", level="as-ever") for n in range(80)]
    new = [config_map(f"new-{n}", level="fresh") for n in range(20)]
    kube.add(*same, *changing("level-quiet", 2, "first-hunter2"))
    applied = documents(*same, *new, *changing("level-loud", 5, "second-hunter2"))
    (product.workspace / "all.yaml").write_text(applied)
    product.sh("kubectl apply -f all.yaml")

    planned = product.json("rollback", "all")
    shown = product("show", planned["rollback"]).stdout
    assert shown.splitlines()[:4] == [
        f"Plan of {planned['rollback']}: 145 items",
        "Deletes 20 things, changes back 125.",
        "",
        "Deletes",
    ]
    assert shown.count('level: "level-loud" → "level-quiet"') == 43
    assert "replicas: 5 → 2" in shown and 'LEVEL: "level-loud" → "level-quiet"' in shown
    assert "last-applied" not in shown and "hunter2" not in shown
    assert shown.count("kubectl's bookkeeping: 80 things") == 1
    narrow = [each.plain for each in plan_lines(RollbackState(**planned, selected=145), 80)]
    assert max(map(len, narrow)) <= 80 and len(narrow) < 140
    assert set(" ".join(narrow).split()) <= set(shown.split())

    recorded = product.history_and_logs(planned["rollback"])
    assert "level-quiet" not in recorded and "level-loud" not in recorded
