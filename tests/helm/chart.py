"""A small chart whose values switch its parts on."""

import json

from tests.kubernetes.bench import claim, config_map, deployment, manifest


def write_chart(folder):
    hook = {"annotations": {"helm.sh/hook": "pre-install"}}
    web = deployment(replicas="REPLICAS", image="shop:{{ .Values.colour }}")
    web["spec"]["template"]["spec"]["ACCOUNT"] = 0
    account = '{{ if .Values.account }}, "serviceAccountName": "own"{{ end }}'
    templates = {
        "always": config_map("{{ .Release.Name }}", colour="{{ .Values.colour }}"),
        "web": web,
        "account": manifest("v1", "ServiceAccount", "own"),
        "key": manifest("v1", "Secret", "keys", stringData={"{{ .Values.key }}": "1"}),
        "extra": config_map("extra"),
        "claim": claim("data"),
        "kept": config_map("kept", {"annotations": {"helm.sh/resource-policy": "keep"}}, a="1"),
        "hook": config_map("hook", hook),
        "password": manifest("v1", "Secret", "db", stringData={"k": "{{ .Values.password }}"}),
        "broken": config_map("Not A Name"),
    }
    (folder / "templates").mkdir(parents=True)
    (folder / "Chart.yaml").write_text("apiVersion: v2\nname: shop\nversion: 1.0.0\n")
    (folder / "values.yaml").write_text("always: true\ncolour: red\n")
    for name, body in templates.items():
        text = json.dumps(body).replace('"REPLICAS"', "{{ .Values.web }}")
        text = text.replace(', "ACCOUNT": 0', account)
        template = f"{{{{ if .Values.{name} }}}}\n# {name}\n{text}\n{{{{ end }}}}\n"
        (folder / "templates" / f"{name}.yaml").write_text(template)


def summary(kube):
    """The release's objects, and whether Helm counts it as deployed."""
    maps = {each["metadata"]["name"]: each.get("data") for each in kube.get("configmap")["items"]}
    records = [each["metadata"].get("labels", {}) for each in kube.get("secret")["items"]]
    return maps, [labels["name"] for labels in records if labels.get("status") == "deployed"]
