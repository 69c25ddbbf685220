"""The deployment files are valid, and run the same jobs as the cluster tests."""

import json
import re
import shlex
import subprocess
import sys
import tomllib
from pathlib import Path

import jsonschema
import pytest
import yaml
from packaging.specifiers import SpecifierSet

from cvd_core import __version__

ROOT = Path(__file__).parents[2]
INFRA = ROOT / "infra"
PINS = dict(re.findall(r"^(\S+)==(\S+)$", (ROOT / "constraints.txt").read_text(), re.M))


def load(path):
    return yaml.load(path.read_text(), yaml.CSafeLoader)


def strict(schema):
    """Kubernetes drops unknown keys silently, so a misspelt one must fail here."""
    if isinstance(schema, dict):
        closed = {"additionalProperties": False} if "properties" in schema else {}
        return closed | {key: strict(value) for key, value in schema.items()}
    return schema


@pytest.mark.parametrize(
    ("manifest", "crd"),
    [
        ("rayjob.yaml", "ray.io_rayjobs.yaml"),
        ("scheduled-cohort.yaml", "sparkoperator.k8s.io_scheduledsparkapplications.yaml"),
    ],
)
def test_manifest_fits_its_operators_schema(reference_data, manifest, crd):
    resource = load(INFRA / "kubernetes" / manifest)
    versions = {v["name"]: v for v in load(reference_data / "crds" / crd)["spec"]["versions"]}
    schema = versions[resource["apiVersion"].split("/")[1]]["schema"]["openAPIV3Schema"]
    validator = jsonschema.Draft4Validator(strict(schema))
    assert [error.message for error in validator.iter_errors(resource)] == []
    resource["spec"]["misspelt"] = 1
    assert not validator.is_valid(resource)


@pytest.mark.slow
def test_cloudformation_template_passes_cfn_lint():
    linter = Path(sys.executable).with_name("cfn-lint")
    done = subprocess.run([linter, INFRA / "aws/scheduled-cohort.yaml"], capture_output=True)
    assert (done.returncode, done.stdout) == (0, b"")


def scheduled_commands():
    spark = load(INFRA / "kubernetes/scheduled-cohort.yaml")["spec"]["template"]
    template = (INFRA / "aws/scheduled-cohort.yaml").read_text()
    emr = json.loads(template.split("Input: !Sub |")[1])["JobDriver"]["SparkSubmit"]
    return [
        shlex.split(load(INFRA / "kubernetes/rayjob.yaml")["spec"]["entrypoint"])[1:],
        [spark["mainApplicationFile"], *spark["arguments"]],
        [emr["EntryPoint"], *emr["EntryPointArguments"]],
        (INFRA / "cron/cvd-cohort").read_text().splitlines()[-1].split()[7:],
    ]


@pytest.mark.parametrize("command", scheduled_commands())
def test_scheduled_command_is_a_job_and_a_study(command):
    script, study = command
    assert (ROOT / script[script.index("jobs/") :]).is_file()
    assert study.endswith("/study.toml")


def test_deployments_name_the_pinned_engines():
    cluster = load(INFRA / "kubernetes/rayjob.yaml")["spec"]["rayClusterSpec"]
    spark = load(INFRA / "kubernetes/scheduled-cohort.yaml")["spec"]["template"]
    assert cluster["rayVersion"] == PINS["ray"]
    assert cluster["authOptions"] == {"mode": "token"}
    images = re.findall(
        r"image: cvd-\w+:(\S+)", "".join(map(Path.read_text, INFRA.rglob("*.yaml")))
    )
    assert set(images) == {__version__}
    assert spark["sparkVersion"] == PINS["pyspark"]
    assert f"apache/spark:{PINS['pyspark']}" in (INFRA / "images/spark.Dockerfile").read_text()


def test_plain_install_has_what_both_engines_images_have():
    project = tomllib.loads((ROOT / "pyproject.toml").read_text())
    groups = [project["dependency-groups"][name] for name in ("core", "spark", "ray")]
    needed = {entry for group in groups for entry in group if isinstance(entry, str)}
    assert set(project["project"]["dependencies"]) == needed


def test_no_python_is_allowed_on_which_tensorflow_cannot_be_installed():
    project = tomllib.loads((ROOT / "pyproject.toml").read_text())["project"]
    allowed = SpecifierSet(project["requires-python"])
    assert list(allowed.filter(["3.10", "3.11", "3.13.5", "3.14"])) == ["3.11", "3.13.5"]
