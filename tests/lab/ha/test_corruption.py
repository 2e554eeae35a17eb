"""A member whose data has changed on its disk."""

from tests.lab.corruption import (
    DAMAGE,
    ETCDCTL,
    assert_replaced_by_up,
    assert_set_aside_by_up,
    damage,
    named_by_status,
)
from tests.lab.harness import eventually


def test_a_member_that_serves_a_changed_value_is_named_and_replaced(lab):
    name = damage(lab, "cp3", "cp1", unnoticed=True)
    assert eventually(lambda: named_by_status(lab)) == ["cp3"]
    lab.sh("cp3", f"{ETCDCTL} get /registry/configmaps/default/{name} | grep -aq {DAMAGE}")
    assert "etcd on cp3 is corrupt" in lab.lbforge("restart", status=3).stderr
    assert_replaced_by_up(lab, "cp3", name)


def test_a_member_that_was_started_without_its_data_is_named_and_replaced(lab):
    lab.sh("cp2", "docker stop etcd; rm -r /var/lib/etcd/member; docker start etcd")
    assert eventually(lambda: named_by_status(lab)) == ["cp2"]
    assert_set_aside_by_up(lab, "cp2")
