"""Turns samples into state and holder intervals, a few hundred thousand rows at a time."""

from collections.abc import Callable, Iterator

import msgspec

from gputally.history import IDLE_BELOW
from gputally_accounting.store.database import Cursor
from gputally_core.catalogue.models import Catalogue
from gputally_core.rules import Rules
from gputally_core.views.privacy import HIDDEN

_ROWS_A_STEP = 400_000
_STATE_KEY = "machine, gpu, verdict, offered, owners, product, mib"
_HOLDER_KEY = 'machine, gpu, slot, backfill, "user", job, evicting, idle'
_UNIT = "node, device, vendor, model, memory_gb, kind, profile, tier, owner_class"

# The first that any of a GPU's rows in one poll supports wins, as in the live state model.
_VERDICT = """CASE
    WHEN state IN ('claimed', 'preempting') THEN if(backfill, 2, 1)
    WHEN NOT backfill AND state IN ('unclaimed', 'backfill') AND prevented THEN 5
    WHEN NOT backfill AND state IN ('unclaimed', 'backfill') AND (listed OR NOT lists) THEN 3
    WHEN state = 'drained' THEN 4
    WHEN NOT backfill AND state = 'owner' THEN 6
    ELSE 7 END"""
_STATE = """CASE verdict WHEN 1 THEN 'allocated' WHEN 2 THEN 'backfill' WHEN 7 THEN 'unknown'
    WHEN 3 THEN if(owners IS NULL, 'free', 'reserved') ELSE 'unavailable' END"""
_REASON = """CASE verdict WHEN 3 THEN if(owners IS NULL, NULL, 'prioritized') WHEN 4 THEN 'draining'
    WHEN 5 THEN 'start_false' WHEN 6 THEN 'owner' WHEN 7 THEN 'not_offered' END"""


def find_runs(cursor: Cursor, advance: Callable[[int], None]) -> None:
    """Makes `state_runs` and `holder_runs`: stretches of consecutive polls over which nothing changed."""
    # A file whose idle slots never list their own GPUs does not say what is available, so it cannot deny it.
    cursor.execute(
        """CREATE TABLE listing AS
        SELECT file, coalesce(bool_or(listed AND NOT backfill AND state = 'unclaimed'), false) AS lists
        FROM samples GROUP BY file"""
    )
    for step, (first, last, rows) in enumerate(_steps(cursor)):
        samples = f"""SELECT * FROM samples JOIN polls USING (clock, in_utc, repeated) JOIN listing USING (file)
            WHERE clock BETWEEN {first} AND {last}"""
        states, holders = (
            f"INSERT INTO {table}" if step else f"CREATE TABLE {table} AS" for table in ("state_runs", "holder_runs")
        )
        cursor.execute(
            f"""{states} WITH judged AS (
                SELECT machine, gpu, poll, min({_VERDICT}) AS verdict, max(owners) AS owners,
                    max(product) AS product, max(mib) AS mib,
                    verdict = 3 AND bool_or(backfill AND state = 'unclaimed' AND NOT prevented) AS offered
                FROM ({samples}) GROUP BY machine, gpu, poll
            ), gathered AS (SELECT {_STATE_KEY}, list_sort(list(poll)) AS polls FROM judged GROUP BY ALL)
            SELECT {_STATE_KEY}, min(poll) AS first, max(poll) AS last
            FROM (SELECT *, unnest(polls) AS poll, generate_subscripts(polls, 1) AS n FROM gathered)
            GROUP BY {_STATE_KEY}, poll - n"""
        )
        cursor.execute(
            f"""{holders} WITH held AS (
                SELECT machine, slot, poll, backfill, "user", job, state = 'preempting' AS evicting,
                    list(DISTINCT gpu) AS gpus, max(ended - started) AS length,
                    -- The measurement is a sum over the slot's GPUs.
                    if(max(usage) IS NULL, NULL, least(1, max(usage) / count(DISTINCT gpu))) AS usage
                FROM ({samples}) WHERE state IN ('claimed', 'preempting')
                GROUP BY machine, slot, poll, backfill, "user", job, evicting
            ), each_gpu AS (SELECT * EXCLUDE (gpus), unnest(gpus) AS gpu, usage < {IDLE_BELOW} AS idle FROM held)
            SELECT {_HOLDER_KEY}, min(poll) AS first, max(poll) AS last,
                least(max(usage), greatest(min(usage), sum(usage * length) / sum(length))) AS usage
            FROM (SELECT *, poll - row_number() OVER (PARTITION BY {_HOLDER_KEY} ORDER BY poll) AS run FROM each_gpu)
            GROUP BY {_HOLDER_KEY}, run"""
        )
        advance(rows)


def _steps(cursor: Cursor) -> Iterator[tuple[int, int, int]]:
    """Ranges of the clock, and the rows in each. Every reading of one poll is in the same range."""
    readings = cursor.execute(
        """SELECT clock, sum(count), max(max(latest)) OVER (ORDER BY clock) FROM
        (SELECT clock, in_utc, repeated, count(*) AS count FROM samples GROUP BY ALL)
        JOIN (SELECT *, max(clock) OVER (PARTITION BY poll) AS latest FROM polls) USING (clock, in_utc, repeated)
        GROUP BY clock ORDER BY clock"""
    ).fetchall()
    first, rows = readings[0][0], 0
    for clock, count, latest in readings:
        rows += count
        if (rows >= _ROWS_A_STEP and latest == clock) or clock == readings[-1][0]:
            yield first, clock, rows
            first, rows = clock + 1, 0


def make_intervals(cursor: Cursor, source: str, catalogue: Catalogue, rules: Rules, hide_names: bool) -> None:
    """Makes `states` and `holders`, with the columns of the database's interval tables but for the source."""
    cursor.execute(
        """CREATE TABLE numbered AS SELECT DISTINCT poll, started, ended, block, next_poll FROM polls;
        -- A slot of mixed models names none, but the GPU's own slot does whenever it is claimed.
        CREATE TABLE named AS SELECT r.* REPLACE (
            coalesce(r.product, usual.product) AS product, coalesce(r.mib, usual.mib) AS mib,
            array_to_string(list_filter(regexp_split_to_array(owners, '[,\\s]+'), lambda o: o <> ''), ',') AS owners
        ) FROM state_runs r JOIN (
            SELECT machine, gpu, arg_max(product, last) AS product, arg_max(mib, last) AS mib
            FROM state_runs GROUP BY ALL
        ) usual USING (machine, gpu);
        UPDATE named SET owners = NULL WHERE owners = ''"""
    )
    _look_up(cursor, source, catalogue, rules)
    cursor.execute(
        f"""CREATE TABLE states AS SELECT a.started, b.ended, a.block, b.next_poll, machine AS node, gpu AS device,
            vendor, model, memory_gb, kind, profile, if(owners IS NULL, 'shared', 'prioritized') AS tier, owner_class,
            r.product, owners, {_STATE} AS state, {_REASON} AS reason, 1 AS units,
            coalesce(offered, false)::INT AS backfill_available, 0 AS events
        FROM named r JOIN machines USING (machine)
        JOIN types t ON t.product IS NOT DISTINCT FROM r.product AND t.mib IS NOT DISTINCT FROM r.mib
            AND t.mig = starts_with(upper(gpu), 'MIG-')
        JOIN numbered a ON a.poll = first JOIN numbered b ON b.poll = last;

        CREATE TABLE holders AS WITH runs AS (
            SELECT r.*, a.started, b.ended, slot || ' ' || coalesce(job, "user", '') AS holder
            FROM holder_runs r JOIN numbered a ON a.poll = first JOIN numbered b ON b.poll = last
        ), evicted AS (
            SELECT machine, holder, last, min(gpu) AS gpu FROM runs r
            WHERE backfill AND (evicting OR EXISTS (SELECT 1 FROM states s WHERE s.node = r.machine AND s.device = r.gpu
                AND s.state = 'allocated' AND s.started <= r.ended AND s.ended >= r.ended))
            AND NOT EXISTS (SELECT 1 FROM runs later
                WHERE later.machine = r.machine AND later.holder = r.holder
                AND r.last + 1 BETWEEN later.first AND later.last)
            AND r.last + 1 IN (SELECT poll FROM numbered) GROUP BY ALL
        )
        SELECT greatest(r.started, s.started) AS started, least(r.ended, s.ended) AS ended, {_UNIT},
            if(backfill, 'backfill', 'allocated') AS state, r.holder,
            coalesce(regexp_replace(job, '#[0-9]+$', ''), slot) AS workload, "user", NULL::VARCHAR AS project,
            1 AS units, if(idle IS NULL, NULL, usage) AS utilisation, evicting,
            (e.holder IS NOT NULL AND r.ended <= s.ended)::INT AS events
        FROM runs r JOIN states s ON s.node = r.machine AND s.device = r.gpu
            AND s.started < r.ended AND s.ended > r.started
        LEFT JOIN evicted e ON e.machine = r.machine AND e.holder = r.holder AND e.last = r.last AND e.gpu = r.gpu;

        INSERT INTO states BY NAME SELECT ended AS started, until AS ended, {_UNIT}, product, owners,
            'unknown' AS state, 'missed_poll' AS reason, units, 0 AS backfill_available, events
        FROM (SELECT *,
            coalesce(lead(started) OVER (PARTITION BY block, node, device ORDER BY started), next_poll) AS until
            FROM states) WHERE until > ended;
        ALTER TABLE states DROP block; ALTER TABLE states DROP next_poll"""
    )
    if hide_names:
        cursor.execute(
            'UPDATE holders SET holder = md5(holder), workload = $1, "user" = if("user" IS NULL, NULL, $1)', [HIDDEN]
        )


def _look_up(cursor: Cursor, source: str, catalogue: Catalogue, rules: Rules) -> None:
    """Makes `types` and `machines` from what only Python knows: the catalogue, and the site's rules."""
    types = []
    for product, mib, mig in cursor.execute(
        "SELECT DISTINCT product, mib, starts_with(upper(gpu), 'MIG-') FROM named"
    ).fetchall():
        unit = catalogue.identify(product, memory_mib=mib).model_dump()
        types.append({**unit, "product": product, "mib": mib, "mig": mig, **({"kind": "partition"} if mig else {})})
    machines = []
    for (machine,) in cursor.execute("SELECT DISTINCT machine FROM named").fetchall():
        matching = [rule for rule in rules.machines if rule.matches(source, machine)]
        if not any(rule.exclude for rule in matching):
            owner_class = next((rule.owner_class for rule in matching if rule.owner_class), None)
            machines.append({"machine": machine, "owner_class": owner_class})
    text = dict.fromkeys(("product", "vendor", "model", "kind", "profile"), "VARCHAR")
    for table, rows, columns in (
        ("types", types, {**text, "mib": "DOUBLE", "memory_gb": "DOUBLE", "mig": "BOOLEAN"}),
        ("machines", machines, {"machine": "VARCHAR", "owner_class": "VARCHAR"}),
    ):
        structure = msgspec.json.encode([columns]).decode()
        cursor.execute(
            f"CREATE TABLE {table} AS SELECT unnest(from_json(?, '{structure}'), recursive := true)",
            [msgspec.json.encode(rows).decode()],
        )
