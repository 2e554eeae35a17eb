import json

from tests.unit.plan.clusters import make_cluster, processes


def planned_settings(host="w1", **keys):
    agent = processes(make_cluster(**keys), host)["lbforge-agent"]
    return json.loads(agent.files["agent.json"].content)
