import random

from gputally_ingest_kubernetes.judging.columns import Columns


def test_a_column_follows_nodes_that_change_come_and_go():
    chance, columns, hosts = random.Random(0), Columns(), []
    for step in range(500):
        hosts, at = hosts.copy(), chance.randint(0, len(hosts))
        hosts[at : at + chance.randrange(2)] = [[step] for _ in range(chance.randrange(3))]
        assert columns.of(hosts, chance.randrange(70), sum) == list(map(sum, hosts))
