"""What is Kubernetes's own, on the real cluster. `test_contract` has the rest."""

import json
import os
import signal
from concurrent.futures import ThreadPoolExecutor, wait
from datetime import UTC, datetime

import pytest

from harness import wait_until, write_skill
from harness.history import act, change
from harness.registries import scripted_registry
from harness.rest import Api
from harness.rigs import BUSYBOX
from harness.sites import KubernetesSite


@pytest.fixture
def site(machine):
    made = KubernetesSite(machine)
    yield made
    made.close()


def test_the_pod_is_closed_and_has_its_options(site, serve):
    toleration = {"key": "a", "operator": "Exists", "effect": "NoExecute", "tolerationSeconds": 5}
    own = {"storage": "ephemeral", "tolerations": [toleration], "node_selector": {"kubernetes.io/hostname": "rig"}}
    own |= {"resources": {"requests": {"cpu": "10m"}}, "service_account": "napbox", "pull_secrets": ["login"]}
    sandbox = {"image": BUSYBOX, "memory": "64MiB", "cpus": 1, "user": "1234:99", "labels": {"team": "a"}}
    box = serve(config=site.config(sandbox=sandbox | {"env": {"KEY": "hush"}, "kubernetes": own}))
    assert "only until the sandbox goes to sleep" in box.instructions
    assert box.sh("id -u; id -g; test ! -e /var/run/secrets; env | grep -c KUBERNETES || true") == "1234\n99\n0\n"

    (pod,), (policy,) = site.get("pods"), site.get("networkpolicies")
    (container,) = pod["spec"]["containers"]
    assert container["resources"] == {
        "limits": {"cpu": "1", "memory": "67108864"},
        "requests": {"cpu": "10m", "memory": "67108864"},
    }
    assert toleration in pod["spec"]["tolerations"] and pod["spec"]["imagePullSecrets"] == [{"name": "login"}]
    assert (pod["spec"]["serviceAccountName"], pod["metadata"]["labels"]["team"]) == ("napbox", "a")
    assert "ports" not in container and site.get("pvc") == []
    assert "hush" not in json.dumps(pod) + site.kubectl("logs", pod["metadata"]["name"], "--all-containers")
    assert policy["spec"].pop("podSelector")["matchLabels"].items() <= pod["metadata"]["labels"].items()
    assert policy["spec"] == {"policyTypes": ["Ingress", "Egress"]}
    status = box.status()
    assert not status["enforced"]["network"] and any("up to the cluster" in gap for gap in status["not_enforced"])

    hog = box.call("bash", command="head -c 500m /dev/zero | tail")
    # Where the kernel ends the whole container, the notice names the cause.
    assert "out of memory" in hog.text or "OOMKilled" in box.call("bash", command="true").text


def ephemeral(site, sandbox=None, **tables):
    return site.config(sandbox={"kubernetes": {"storage": "ephemeral"}, **(sandbox or {})}, **tables)


def lose_pod(site, box, chat):
    site.kill(box)
    wait_until(lambda: chat("GET")["state"] == "asleep", "the loss to be seen")


def test_ephemeral_files_come_back_after_a_lost_pod_and_end_with_a_sleep(site, http, tmp_path):
    write_skill(tmp_path / "skills", "greet", body="Say hello.\n")
    server = http(config=ephemeral(site, skills={"paths": [str(tmp_path / "skills")]}))
    box, chat = server.connect(), Api(server)["test"]
    made = change(box, "echo work > file; echo own > ~/own; sed -i s/hello/howdy/ skills/greet/SKILL.md")
    chat("PUT", "files/upload", content="sent\n")
    lose_pod(site, box, chat)
    after = box.call("bash", command="cat file ~/own upload; grep -o howdy skills/greet/SKILL.md")
    assert after.data["stdout"] == "work\nown\nsent\nhowdy\n"
    assert "was lost" in after.text and "came back" in after.text and "are gone" not in after.text

    chat("POST", "close")
    after = box.call("bash", command="ls")
    assert after.data["stdout"] == "skills\n" and "came back" not in after.text
    act(box, "restore", made)
    assert box.sh("cat file ~/own") == "work\nown\n"

    lose_pod(site, box, chat)
    assert "gets the workdir and the home of the last checkpoint" in box.call("history", action="list").text
    assert chat.download("file") == b"work\n"
    chat("POST", "close")
    after = box.call("bash", command="ls")
    assert after.data["stdout"] == "skills\n" and "home are gone" in after.text.partition("came back")[2]


def test_uploads_that_overlap_all_outlast_an_ephemeral_pod(site, http):
    server = http(config=ephemeral(site))
    box, chat = server.connect(), Api(server)["test"]
    box.sh("true")
    with ThreadPoolExecutor(8) as uploads:
        list(uploads.map(lambda number: chat("PUT", f"files/{number}", content=f"{number}"), range(8)))
    lose_pod(site, box, chat)
    assert box.sh("cat ?") == "01234567"


@pytest.mark.parametrize("has_history", [True, False])
def test_ephemeral_files_after_sigkill(site, serve, has_history):
    config = ephemeral(site, {"lease": "10s"}, history={"enabled": has_history})
    box = serve(config=config)
    box.sh("echo work > file")
    box.kill()
    wait_until(lambda: not site.running(), "the pod to end by itself")
    after = serve(config=config).call("bash", command="cat file")
    assert after.data["stdout"] == ("work\n" if has_history else "")
    assert ("came back" in after.text, "home are gone" in after.text) == (has_history, not has_history)


def test_a_setup_that_needs_an_empty_workdir_gets_one_after_a_lost_pod(site, http):
    server = http(config=ephemeral(site, {"setup": ["mkdir made"]}))
    box, chat = server.connect(), Api(server)["test"]
    box.sh("touch file")
    lose_pod(site, box, chat)
    assert "File exists" in box.call("bash", command="ls").text
    assert box.sh("ls") == "made\n"


def test_refusals_come_in_the_clusters_words_and_leave_nothing(site, cli):
    def refusal(kubernetes, **sandbox):
        refused = cli("exec", "--", "true", config=site.config(sandbox=sandbox | {"kubernetes": kubernetes}))
        assert refused.returncode == 1
        return refused.stderr

    quick = {"schedule_timeout": "1s"}
    assert "didn't match Pod's node affinity" in refusal(quick | {"node_selector": {"a": "b"}, "storage": "ephemeral"})
    assert 'storageclass.storage.k8s.io "absent" not found' in refusal(quick | {"storage_class": "absent"})
    assert "ErrImageNeverPull" in refusal({"init_image": "napbox-test/absent"})
    assert 'RuntimeClass "absent" not found' in refusal({"runtime_class": "absent"})
    assert 'violates PodSecurity "restricted' in refusal({}, user="0")
    assert "the gateway is built for" in refusal({"node_selector": {"kubernetes.io/arch": "riscv64"}})
    assert "cannot honour `pids`" in refusal({}, pids=100)
    unentitled = refusal({"kubeconfig": str(site.kubeconfig_of("default"))})
    assert "cannot create resource" in unentitled and "deploy/kubernetes.yaml" in unentitled
    site.kubectl("create", "quota", "none", "--hard=pods=0")
    wait_until(lambda: site.kubectl("get", "quota/none", "--output=jsonpath={.status.used}"), "the quota to count")
    assert "exceeded quota" in refusal({"storage": "ephemeral"})
    wait_until(lambda: not site.kept(), "the cluster to have nothing left")


def test_a_volume_that_has_arrived_is_not_waited_for(site, cli):
    assert cli("exec", "--", "true", config=site.config()).returncode == 0
    (claim,) = site.get("pvc")
    about = {"kind": "PersistentVolumeClaim", "namespace": site.namespace, "name": claim["metadata"]["name"]}
    event = {"apiVersion": "v1", "kind": "Event", "metadata": {"name": "old"}, "involvedObject": about}
    site.apply(event | {"type": "Normal", "reason": "ExternalProvisioning"})
    nowhere = {"timeout": "1h", "kubernetes": {"schedule_timeout": "1s", "node_selector": {"a": "b"}}}
    assert "didn't match Pod's node affinity" in cli("exec", "--", "true", config=site.config(sandbox=nowhere)).stderr


@pytest.mark.timeout(400)
def test_a_pod_waits_for_an_autoscaler_and_for_another_pull_but_not_for_a_missing_image(site, serve, tmp_path):
    reports = []

    def start(workspace, image, **kubernetes):
        kubernetes |= {"storage": "ephemeral", "pull_policy": "IfNotPresent"}
        box = serve("--workspace", workspace, config=site.config(sandbox={"image": image, "kubernetes": kubernetes}))
        return box.start("bash", command="echo ran", on_progress=lambda *report: reports.append(report[2]))

    def unscheduled_for():
        pods = [pod["metadata"] for pod in site.get("pods") if "nodeName" not in pod["spec"]]
        ages = [datetime.now(UTC) - datetime.fromisoformat(pod["creationTimestamp"]) for pod in pods]
        return max((age.total_seconds() for age in ages), default=0)

    with scripted_registry("kubernetes/containerd", tmp_path, site.namespace) as host:
        calls = {name: start(name, f"{host}/{name}") for name in ("down", "absent", "flaky")}
        wait_until(lambda: any("/flaky" in report for report in reports), "a failed pull")
        (tmp_path / "go").touch()

        calls["late"] = start("late", BUSYBOX, node_selector={site.namespace: "yes"})
        # An autoscaler may first see a pod when that is 12 seconds old.
        wait_until(lambda: wait([calls["late"]], timeout=2).done or unscheduled_for() > 14, "an autoscaler's delay")
        site.kubectl("label", "node/rig", f"{site.namespace}=yes")
        try:
            texts = {name: call.result().text for name, call in calls.items()}
        finally:
            site.kubectl("label", "node/rig", f"{site.namespace}-")
    assert texts["late"].startswith("ran\n") and texts["flaky"].startswith("ran\n")
    assert "cannot start" in texts["down"] and "503" in texts["down"]
    waits = " ".join(report for report in reports if "pull again" in report)
    assert "not found" in texts["absent"] and "/down" in waits and "/absent" not in waits


@pytest.mark.timeout(400)
def test_only_a_node_that_keeps_failing_alike_to_make_the_pods_sandbox_ends_the_wait(site, serve):
    config = site.config(sandbox={"kubernetes": {"storage": "ephemeral", "runtime_class": site.namespace}})
    reports = []

    def start(workspace, *events):
        """The rig's network plugin does not fail, so its failures are written here, as the kubelet would."""
        box = serve("--workspace", workspace, config=config)
        call = box.start("bash", command="true", on_progress=lambda *report: reports.append(report[2]))
        (pod,) = wait_until(lambda: [it for it in site.get("pods") if workspace in str(it["metadata"])], "its pod")
        about = {"kind": "Pod", "name": pod["metadata"]["name"], "namespace": site.namespace}
        for number, event in enumerate(events):
            metadata = {"name": f"{workspace}-{number}"}
            site.apply({"apiVersion": "v1", "kind": "Event", "metadata": metadata, "involvedObject": about} | event)
        return call, about["name"]

    def failures(count, message):
        return {"type": "Warning", "reason": "FailedCreatePodSandBox", "count": count, "message": message}

    runtime = {"apiVersion": "node.k8s.io/v1", "kind": "RuntimeClass", "metadata": {"name": site.namespace}}
    site.apply(runtime | {"handler": "absent"})
    try:
        broken, name = start("broken", failures(12, "(combined from similar events): no address is free"))
        recovered, other = start("recovered", {"reason": "Pulling"}, failures(3, "the plugin was starting"))
        wait_until(lambda: recovered.done() or any("was starting" in it for it in reports), "a look at the events")
        site.kubectl("delete", "pod", other, "--wait=false", "--ignore-not-found")
        assert "cannot start." not in recovered.result().text
        assert "cannot start." in broken.result().text and '"absent"' in broken.result().text
    finally:
        site.kubectl("delete", "runtimeclass", site.namespace)
    events = json.loads(site.kubectl("get", "events", f"--field-selector=involvedObject.name={name}", "--output=json"))
    assert max(it["count"] for it in events["items"] if '"absent"' in it["message"]) >= 3


def test_a_host_that_falls_silent_loses_its_pod_and_another_finds_the_files_by_label(site, serve, cli, tmp_path):
    config = site.config(sandbox={"lease": "10s"})
    first, second = serve(config=config), serve("--state-dir", tmp_path / "other", config=config)
    first.sh("echo kept > file")
    refusal = second.call("bash", command="true")
    assert (
        refusal.is_error and f"process {first.pid} on" in refusal.text and first.status()["sandbox_id"] in refusal.text
    )
    os.kill(first.pid, signal.SIGSTOP)
    try:
        wait_until(lambda: not site.running(), "the lease to run out")
        assert second.sh("cat file") == "kept\n"
        assert [pod["metadata"]["name"] for pod in site.get("pods")] == [second.status()["sandbox_id"]]
    finally:
        os.kill(first.pid, signal.SIGCONT)
    wait_until(lambda: first.status()["state"] == "asleep", "the loss to be seen")
    assert second.sh("cat file") == "kept\n"
    first.close()
    assert cli("workspace", "prune", "--older-than=1ms", config=config).stdout == "Destroyed test.\n"
    assert [claim["metadata"].get("deletionTimestamp") for claim in site.get("pvc")] == [None]
