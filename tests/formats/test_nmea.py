import asyncio
import socket
from datetime import UTC, datetime, timedelta
from functools import reduce
from operator import xor
from random import Random

import aiohttp
import pyarrow as pa
import pytest

import geostreamz as gs
from geostreamz.formats import Nmea
from geostreamz.formats.nmea.plain_messages import plain_messages
from tests.connectors.wires import connect, fetch, listening
from tests.scenes import until
from tests.servers import free_port

pyais = pytest.importorskip("pyais")
REPORT = Nmea().definition
NOON = datetime(2020, 1, 1, 12, tzinfo=UTC)


def summed(text):
    return f"{text}*{reduce(xor, text.lstrip('$!').encode()):02X}"


def ais(tags="c:1577880000", **values):
    return [f"\\{summed(tags)}\\{line}" for line in pyais.encode_dict(values, sentence_type="VDM")]


def rmc(clock, status="A"):
    return summed(f"$GPRMC,{clock},{status},5230.0000,S,00415.0000,W,1.5,90.0,010120,,")


def gga(clock):
    return summed(f"$GNGGA,{clock},5230.0000,S,00415.0000,W,1,08,0.9,16.0,M,47.0,M,,")


def given(row):
    return {name: value for name, value in row.items() if value is not None}


def test_not_available_is_null(sent):
    lines = ais(type=1, mmsi=2190064, lon=181, lat=91, speed=102.3, course=360, heading=511, turn=-128, status=15)
    lines += ais(type=27, mmsi=1, lon=5, lat=50, speed=63, course=511, status=0)
    first, second = sent("nmea", lines, REPORT).rows
    assert given(first) == {"id": "002190064", "time": NOON, "sentence": "VDM", "message_type": 1}
    assert (second["lon"], second["speed"], second["course"], second["status"]) == (5, None, None, 0)


def test_interleaved_parts_orphans_and_damage(streamed):
    one, other, lost = (ais(f"s:{name},c:1577880000", type=5, mmsi=1, shipname=name) for name in ("A", "B", "C"))
    (position,) = ais(type=1, mmsi=2, lon=5, lat=50)
    damaged, cut = position.replace(",1,1,", ",1,2,"), position[:-9]
    result = streamed(
        "nmea", "\r\n".join([one[0], other[0], lost[1], damaged, cut, position, other[1], one[1]]), REPORT
    )
    assert [row["name"] or row["lon"] for row in result.rows] == [5, "B", "A"]
    assert result.refused == [lost[1], damaged, cut]
    assert "checksum" in result.reasons[1]


def test_parts_that_wait_are_bounded():
    firsts = [ais(f"s:{number}", type=5, mmsi=1)[0].encode() for number in range(1500)]
    decoder = Nmea().decoder()
    assert sum(map(len, decoder.messages(firsts, REPORT))) >= 499
    assert sum(map(len, decoder.end(REPORT))) <= 1001


def test_times(saved, read, sent):
    (line,) = pyais.encode_dict({"type": 1, "mmsi": 1})
    lines = [
        summed("$PGHP,1,2020,1,1,12,0,0,0,219,,1,1,00"),
        line,
        f"2020-01-01T12:00:00Z {line}",
        f"{line},x,1577880000",
        line,
    ]
    *stated, bare = (row["time"] for row in sent("nmea", lines, REPORT).rows)
    assert stated == [NOON] * 3
    assert abs(bare - datetime.now(UTC)) < timedelta(minutes=1)
    assert gs.Definition.infer(saved(line, "untimed.nmea")).role_fields == ("id", "lon", "lat")


def test_a_fix_is_one_record(streamed):
    lines = [gga("120000"), summed("$GPGSV,1,1,00"), rmc("120000"), gga("120001"), rmc("120001", "V")]
    first, void = streamed("nmea", "\n".join(lines), REPORT).rows
    assert (first["time"], first["lon"], first["lat"], first["speed"], first["altitude"]) == (
        NOON,
        -4.25,
        -52.5,
        1.5,
        16,
    )
    assert (void["lon"], void["lat"], void["speed"]) == (None, None, None)


def test_gga_alone_takes_its_date_across_midnight(streamed):
    lines = [summed("$GPZDA,235958,31,12,2019,00,00"), gga("235959"), gga("000000"), gga("996100")]
    result = streamed(Nmea(track="van"), "\n".join(lines), REPORT)
    assert [(row["id"], row["time"].year) for row in result.rows] == [("van", 2019), ("van", 2020)]
    assert result.refused == lines[-1:]


def sentence(*fields):
    """Return the one sentence of a message with these (value, bits)."""
    bits = "".join(f"{value & (1 << width) - 1:0{width}b}" for value, width in fields)
    codes = [int(bits[at : at + 6].ljust(6, "0"), 2) for at in range(0, len(bits), 6)]
    payload = "".join(chr(code + (48 if code < 40 else 56)) for code in codes)
    return summed(f"!AIVDM,1,1,,A,{payload},{-len(bits) % 6}")


def test_only_a_report_of_the_sender_gives_its_position_and_particulars(sent):
    random, types = Random(1), {}
    binary = [[(6, 6), (7, 32), (0, 34), (1, 10), (fid, 6)] for fid in range(64)]
    binary += [[(8, 6), (7, 32), (0, 2), (dac, 10), (fid, 6)] for dac in (1, 200) for fid in range(64)]
    for start in [*binary, *([(kind, 6), (7, 32), (part, 2)] for kind in range(1, 29) for part in (0, 1))]:
        line = sentence(*start, *((random.getrandbits(1) & random.getrandbits(1), 1) for _ in range(400)))
        for record in sent("nmea", [line], REPORT).chunks[0].records():
            for name in given(record):
                types.setdefault(name, set()).add(record["message_type"])
    assert {6, 8, 17, 23} < types["id"]
    assert types["lon"] == {1, 2, 3, 4, 9, 11, 18, 19, 21, 27}
    assert (types["ship_type"], types["status"]) == ({5, 19, 24}, {1, 2, 3, 27})
    assert types["destination"] == types["draught"] == {5}
    assert types["name"] == types["length"] == {5, 19, 21, 24}


@pytest.mark.parametrize(("kind", "before", "after"), [(5, (0, 194), 184), (19, (0, 225), 41), (24, (1, 2), 120)])
def test_a_ship_type_is_as_sent(sent, kind, before, after):
    lines = [sentence((kind, 6), (7, 32), before, (code, 8), (0, after)) for code in range(256)]
    assert [row["ship_type"] for row in sent("nmea", lines, REPORT).rows] == [None, *range(1, 256)]


@pytest.mark.parametrize("ending", ["{},9,{}", "{},{},-71", "{},{},"])
def test_an_extra_field_in_an_ais_sentence(sent, ending):
    lines = pyais.encode_dict({"type": 5, "mmsi": 1, "shipname": "A", "destination": "ROME"})
    lines += pyais.encode_dict({"type": 1, "mmsi": 1, "lon": 5, "lat": 50})
    rows = sent("nmea", [summed(ending.format(*line[:-3].rsplit(",", 1))) for line in lines], REPORT).rows
    assert [(row["destination"], row["lon"]) for row in rows] == [("ROME", None), (None, 5)]


@pytest.mark.parametrize(
    ("first", "second"),
    [
        (["1G2:{0},s:{0}"], ["2G2:{0}"]),
        (["g:1-2-{0}", "s:{0}"], ["g:2-2-{0}"]),
        (["g:1-2-9,s:{0}"], ["g:2-2-9,s:{0}"]),
        (["g:1-2-{0}"], ["g:2-2-{0},s:{0}"]),
    ],
)
def test_groups_that_are_interleaved(sent, first, second):
    def tagged(number, part, blocks):
        line = pyais.encode_dict({"type": 5, "mmsi": number, "destination": str(number) * 20})[part]
        return "".join(f"\\{summed(block.format(number))}\\" for block in blocks) + line

    result = sent("nmea", [tagged(n, *part) for part in enumerate([first, second]) for n in (1, 2)], REPORT)
    assert [(row["source"], row["destination"]) for row in result.rows] == [("1", "1" * 20), ("2", "2" * 20)]


def test_a_tag_block_on_the_first_part_alone(sent):
    lost, _ = ais("s:far", type=5, mmsi=1, shipname="LOST")
    first, second = ais("s:near,c:1577880000", type=5, mmsi=2, shipname="WHOLE")
    result = sent("nmea", [lost, first, second.rpartition("\\")[2]], REPORT)
    assert ([(row["name"], row["time"]) for row in result.rows], result.refused) == ([("WHOLE", NOON)], [lost])


def test_each_gps_source_has_its_own_state(streamed):
    lines = []
    for clock in ("120000", "120001"):
        lines += [f"\\{summed('s:boat')}\\{rmc(clock)}", f"\\{summed('s:plane')}\\{gga(clock)}"]
        lines += [f"\\{summed('g:1-2-5,s:van')}\\{gga(clock)}", f"\\{summed('g:2-2-5')}\\{rmc(clock)}"]
    rows = streamed("nmea", "\n".join(lines), REPORT).rows
    assert sorted((row["id"], row["time"], row["altitude"], row["speed"]) for row in rows) == [
        (name, NOON + timedelta(seconds=seconds), *values)
        for name, *values in [("boat", None, 1.5), ("plane", 16, None), ("van", 16, 1.5)]
        for seconds in (0, 1)
    ]


def test_untimed_ais_takes_the_time_of_the_fix_before_it(saved, read, sent, any_blocks):
    (ship,) = pyais.encode_dict({"type": 1, "mmsi": 1})
    text = "\n".join(
        [*[ship] * 9, rmc("120001"), ship, summed("$GPZDA,120005,01,01,2020,00,00"), ship, *ais(type=1, mmsi=1)]
    )
    path = saved(text, "boat.nmea")
    for result in (read(path, gs.Definition.infer(path)), sent("nmea", [text], REPORT)):
        assert [(row["time"] - NOON).seconds for row in result.rows] == [1] * 11 + [5, 0]
    alone = sent("nmea", [rmc("120001"), ship], REPORT).rows[1]
    assert abs(alone["time"] - datetime.now(UTC)) < timedelta(minutes=1)


def test_a_log_is_told_from_other_text():
    assert Nmea.recognises(f"1,,*6F\n{rmc('120000')}\r\n{gga('120000')}\n{rmc('120001')}\n$GPG".encode())
    assert not any(map(Nmea.recognises, [b"", b"id,price\na,$5*10\n", f"id,raw\nbuoy,{rmc('120000')}\n".encode()]))


def ids(memory, count):
    until(lambda: len(memory.to_pandas()) >= count)
    return sorted(memory.to_pandas()["id"])


def test_receivers_connected_at_one_time_are_two_tracks(service):
    memory = listening(service, gs.inputs.Tcp(port=(port := free_port()), format="nmea"), None)
    with connect(port) as one, connect(port) as other:
        for connection in (one, other):
            connection.sendall(f"{rmc('120000')}\n".encode())
        assert ids(memory, 2) == ["127.0.0.1", "127.0.0.1 #2"]


def test_receivers_on_websockets_are_two_tracks(service):
    memory = listening(service, gs.inputs.WebSocket(port=(port := free_port()), format="nmea"), None)

    async def send():
        url = f"ws://127.0.0.1:{port}"
        async with aiohttp.ClientSession() as session, session.ws_connect(url) as one, session.ws_connect(url) as other:
            for connection in (one, other):
                await connection.send_str(rmc("120000"))

    asyncio.run(send())
    assert ids(memory, 2) == ["127.0.0.1", "127.0.0.1 #2"]


def test_a_datagram_is_named_by_its_sender(service):
    memory = listening(service, gs.inputs.Udp(port=(port := free_port()), format="nmea"), None)
    with socket.socket(type=socket.SOCK_DGRAM) as sender:
        sender.sendto(rmc("120000").encode(), ("127.0.0.1", port))
    assert ids(memory, 1) == ["127.0.0.1"]


def test_a_post_is_named_by_its_sender_unless_it_has_a_source(service):
    memory = listening(service, gs.inputs.Http(port=(port := free_port()), format="nmea"), None)
    fetch(f"http://127.0.0.1:{port}", f"{rmc('120000')}\n\\{summed('s:van')}\\{rmc('120001')}".encode())
    assert ids(memory, 2) == ["127.0.0.1", "van"]


def test_padding_after_a_loggers_stamp(sent):
    (line,) = pyais.encode_dict({"type": 1, "mmsi": 1})
    result = sent("nmea", [f"2020-01-01 12:00:00   ; {line}", f"1{' ' * 990}x"], REPORT)
    assert ([row["time"] for row in result.rows], len(result.refused)) == ([NOON], 1)


def test_half_a_position_is_a_reject(sent):
    half = summed("$GPRMC,120000,A,5230.0000,S,,W,1.5,90.0,010120,,")
    result = sent("nmea", [half, rmc("120001")], REPORT)
    assert (len(result.rows), result.refused) == (1, [half])
    assert result.reasons == ["the RMC sentence cannot be read: its position lacks its longitude or its latitude."]


def by_pyais(line):
    """Return what a message says of its sender."""
    message = pyais.decode(line)
    kind = message.msg_type

    def known(name, kinds, *codes):
        value = getattr(message, name, None) if kind in kinds else None
        return None if (value := getattr(value, "value", value)) in ("", *codes) else value

    moving, named = {1, 2, 3, 9, 18, 19, 27}, {5, 19, 21, 24}
    values = {
        "id": f"{message.mmsi:09}",
        "message_type": kind,
        "speed": known("speed", moving, {9: 1023, 27: 63}.get(kind, 102.3)),
        "turn": known("turn", {1, 2, 3}, -128, -127, 127),
        "status": known("status", {1, 2, 3, 27}, 15),
        "altitude": known("alt", {9}, 4095),
        "name": known("full_name" if kind == 21 else "shipname", named),
        "length": sum(known(end, named) or 0 for end in ("to_bow", "to_stern")) or None,
        "width": sum(known(end, named) or 0 for end in ("to_port", "to_starboard")) or None,
        **{name: known(name, {5, 24}, 0) for name in ("callsign", "imo", "draught", "destination")},
        **{name: angle for name in ("course", "heading") if (angle := known(name, moving)) is not None and angle < 360},
    }
    if kind in moving | {4, 11, 21} and message.lon != 181 and message.lat != 91:
        values |= {"lon": message.lon, "lat": message.lat}
    return given(values)


def test_payloads_are_decoded_as_pyais_does(saved):
    random, lines = Random(2), []
    lengths = {5: (420, 424), 19: (312,), 21: (272, 302, 360), 24: (160, 168), 27: (96,)}
    for kind in [1, 2, 3, 4, 5, 9, 11, 18, 19, 21, 24, 27] * 150:
        start = [(kind, 6), (random.choice([random.getrandbits(32), 981_234_567]), 32), (random.getrandbits(1), 2)]
        bits = "".join(random.choice(["0" * 14, "1" * 14, "100000", f"{random.getrandbits(30):b}"]) for _ in range(99))
        width = random.choice(lengths.get(kind, (168,))) - 40
        lines.append(sentence(*start, (int(bits[:width], 2), width)))
    (raw,) = Nmea().scan(saved("\n".join(lines), "a.nmea"), None)
    rows = pa.table(raw.columns).drop_columns(["sentence", "ship_type"]).to_pylist()
    assert list(map(given, rows)) == list(map(by_pyais, lines))


@pytest.mark.parametrize("seed", range(6))
def test_a_file_gives_what_its_lines_give_one_by_one(saved, read, monkeypatch, seed):
    random = Random(seed)

    def dressed(line):
        tags = random.choice(["s:A", "s:B,c:1577880000", "g:1-2-7,s:A", "g:2-2-7", "g:2-2-8", "1G2:7", "c:x", "s:"])
        day = random.choice(["2020,2,29,23,59,60,5", "2021,2,29,0,0,0,0", "2020,1,1,24,0,0,0", "1969,1,1,0,0,0,0"])
        at = random.randrange(2, len(line))
        return random.choice(
            [
                *[line, f"{summed(f'$PGHP,1,2020,1,1,12,0,{at},0,219,,1,1,00')}\r\n{line}"] * 10,
                *[f"\\{summed(tags)}\\{line}"] * 4,
                *(f"{summed(f'$PGHP,1,{day},219')}\n{line}", f"2020-01-01 12:00:01, {line}", f"{line},x,1577880002"),
                *(f" {line} \n", f"1577880003 {line},-71", f"{line}{line}", line[:at], f"{line[:at]}é{line[at:]}"),
                *(
                    f"{line[:at]}1{line[at + 1 :]}",
                    summed(line[:at]),
                    summed(line[:-3] + ",9"),
                    summed(line[:-9] + ",0"),
                ),
                f"{rmc('120000')}\n{line}" if seed % 2 else line,
            ]
        )

    kinds = random.choices([1, 1, 5, 18, 24], k=400)
    messages = [pyais.encode_dict({"type": kind, "mmsi": n, "lon": 5, "lat": 50}) for n, kind in enumerate(kinds)]
    path = saved("\n".join(dressed(line) for lines in messages for line in lines), "a.nmea")
    untimed = REPORT.copy(time=None)
    monkeypatch.setattr("geostreamz.formats.nmea.ais.LINES_TO_WAIT", 5)
    monkeypatch.setattr("geostreamz.formats.decode.files.BLOCK_SIZE", 5000)
    assert len(plain_messages(path.read_bytes()).rows) > 200
    in_bulk = read(path, untimed)
    monkeypatch.setattr("geostreamz.formats.nmea.format.plain_messages", lambda block: None)
    assert in_bulk == read(path, untimed)
