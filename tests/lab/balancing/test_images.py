import json
import os

from tests.lab.delivery import digest_on, plant, recorded


def test_a_second_workstation_runs_the_recorded_build_whatever_hosts_have_by_its_name(
    lab, tmp_path
):
    before = recorded(lab)
    pinned = json.loads(lab.state.read_text())["software"]["images"]
    assert before.keys() == {*pinned.values()}
    agent = pinned["agent"]
    for host in ("cp1", "w1"):
        plant(lab, host, agent)

    environment = os.environ | {"LBFORGE_CACHE": str(tmp_path)}
    said = lab.lbforge("restart", "--service=lbforge-agent", "--host=w1", env=environment).stderr

    assert f"caching {agent} from cp2" in said
    runs = lab.sh("w1", "docker inspect --format '{{.Image}}' lbforge-agent")
    # cp1 ran it for the snapshot.
    assert digest_on(lab, "w1", runs) == digest_on(lab, "cp1", agent) == before[agent]
    assert recorded(lab) == before
    lab.assert_settled()
