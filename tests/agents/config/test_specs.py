"""Specs, users' files and the recipes that rebuild an agent elsewhere."""

import datetime
import json
import subprocess
import sys
from pathlib import Path
from textwrap import dedent
from typing import Literal

import numpy as np
import pytest
from agent_tools import factor_returns, market_of, run
from typer.testing import CliRunner

import nextopen
from nextopen.agents import UCB1, Agent, Dwp, Entropy, Thompson, Weights, build_agent, with_parameters
from nextopen.agents.base import parameters_of, spec_of
from nextopen.agents.config.loading import BUILT_IN
from nextopen.agents.config.recipes import files_of, from_recipe, recipe_of
from nextopen.cli.agents import app
from nextopen.support.errors import AgentError

MINE = """
    from nextopen import Agent

    class Mine(Agent):
        '''Holds the first asset.'''

        share: float = 1.0

        def on_close(self, day):
            return {day.symbols[0]: self.share}
"""


@pytest.fixture(autouse=True)
def folder(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    monkeypatch.setattr(sys, "path", list(sys.path))
    return tmp_path


def write(name, text):
    file = Path(name)
    file.parent.mkdir(parents=True, exist_ok=True)
    file.write_text(dedent(text))
    return file


def rebuilt(agent):
    return from_recipe(recipe_of(agent))


class Typed(Agent):
    sizes: tuple[float, ...] = ()
    symbols: list[str] = []  # noqa: RUF012 (each run has its own copy)
    pair: tuple[int, str] = (0, "")
    tags: frozenset[str] = frozenset()
    by_symbol: dict[str, float] = {}  # noqa: RUF012
    since: datetime.date | None = None
    level: Literal[1, 2, "auto"] = "auto"
    label: str = ""
    child: Agent | None = None
    anything: object = None


@pytest.mark.parametrize(
    "spec",
    [
        *(name for name in BUILT_IN if name != "weights"),
        "dwp:p=1e+20",
        "dwp:p=-1e-07,long_only=true,max_weight=0.1,rebalance=21",
        "ucb1:reward=net,split=3,rebalance=weekly",
        "thompson:agents=equal",
        "thompson:agents=(dwp:p=1e+20)+(ucb1:window=60,speed=0.1)+hold,half_life=1e+20,speed=0.5",
        "thompson:agents=(thompson:agents=equal+(dwp:p=2,band=0.1))+market",
    ],
)
def test_specs_and_recipes_round_trip(spec):
    agent = build_agent(spec)
    assert spec_of(agent) == spec_of(rebuilt(agent)) == spec


@pytest.mark.parametrize("name", ["a b.csv", "a,b+c.csv", "x=1/(old.csv", "it's).csv", "a:b.csv", "w.py/none.csv"])
def test_paths_may_hold_odd_characters(name):
    agent = Weights(file=write(name, "date,symbol,weight\n2024-01-02,A,1\n"), speed=0.5)
    assert parameters_of(build_agent(spec_of(agent))) == parameters_of(agent)


def test_quotes_protect_any_value():
    write("a,b=c.csv", "date,symbol,weight\n2024-01-02,A,1\n")
    assert build_agent('weights:file="a,b=c.csv",speed=0.5').file == Path("a,b=c.csv")


def test_text_follows_the_annotation_and_survives_a_recipe():
    agent = build_agent(
        f"{__file__}:Typed: sizes=1e+20+2, symbols=0050+NA,pair=1+2,tags=b+a,by-symbol=(A=0.5+B=1e+3),"
        "since=2020-01-02,level=2,label=none,child=(dwp:p=2,speed=0.5)"
    )
    expected = {
        "sizes": (1e20, 2.0),
        "symbols": ["0050", "NA"],
        "pair": (1, "2"),
        "tags": frozenset("ab"),
        "by_symbol": {"A": 0.5, "B": 1000.0},
        "since": datetime.date(2020, 1, 2),
        "level": 2,
        "label": "none",
    }
    for built in (agent, rebuilt(agent)):
        assert {name: getattr(built, name) for name in expected} == expected
        assert spec_of(built.child) == "dwp:p=2,speed=0.5"


@pytest.mark.parametrize(
    ("spec", "cause"),
    [
        ("ucb", "did you mean ucb1"),
        ("Equal", "did you mean equal"),
        ("", "there is no agent ''"),
        ("dwp:0.5", "'0.5' should be key=value"),
        ("dwp:p=1,p=2", "p is given twice"),
        ("dwp:p=nan", "finite"),
        ("dwp:q=1", "there is no 'q'"),
        ("equal:speed=2", "speed='2'"),
        ("equal:rebalance=yearly", "'weekly' or 'monthly'"),
        ("weights", "file is required"),
        ("thompson:agents=(ucb1:speed=0.1", "not closed"),
        ("thompson:agents=equal+ucb", "did you mean ucb1"),
        ("thompson:agents=(" * 20 + "equal" + ")" * 20, "nested 10 deep"),
        ("missing.py:Mine", "missing.py: No such file"),
        ("missing.toml", "missing.toml: No such file"),
        (42, "not 42"),
    ],
)
def test_a_bad_spec_says_what_is_wrong(spec, cause):
    with pytest.raises(AgentError, match=cause):
        build_agent(spec)


def test_a_users_file_by_class_or_alone_and_again_once_edited():
    file = write("my folder: 2/agents.py", MINE)
    assert spec_of(build_agent(f"{file}:Mine:share=0.5,speed=0.1")) == "Mine:share=0.5,speed=0.1"
    assert spec_of(build_agent(f"{file}:share=0.5")) == "Mine:share=0.5"
    assert type(build_agent(file)) is type(build_agent(f"{file}:Mine"))
    write(file, MINE.replace("1.0", "0.2"))
    assert build_agent(file).share == 0.2


@pytest.mark.parametrize(
    ("source", "name", "cause"),
    [
        ("x = 1\ndef broken(:\n", "Mine", r"mine.py, line 2: invalid syntax"),
        ("import json\njson.loads('{')\n", "Mine", r"mine.py, line 2: JSONDecodeError"),
        ("import no_such_package\n", "Mine", r"mine.py, line 1: ModuleNotFoundError"),
        ("raise SystemExit(3)\n", "Mine", r"mine.py, line 1: SystemExit"),
        (MINE + "\n        def __init__(self): 1 / 0", "Mine", r"mine.py, line 12: ZeroDivisionError"),
        (MINE, "Mien", "has no Mien: did you mean Mine"),
        ("class Mine: pass", "Mine", "not a subclass of nextopen.Agent"),
        (MINE + "\n    class Other(Mine): pass", "", "add :Mine or :Other"),
    ],
)
def test_errors_in_a_users_file_give_its_line(source, name, cause):
    with pytest.raises(AgentError, match=cause):
        build_agent(f"{write('mine.py', source)}:{name}")


def test_files_of_the_same_name_keep_their_own_neighbours():
    for name, share in (("one", 0.1), ("two", 0.2)):
        write(f"{name}/shares_by_hand.py", f"SHARE = {share}")
        write(f"{name}/mine.py", "\n    from shares_by_hand import SHARE" + MINE.replace("1.0", "SHARE"))
    assert [build_agent(f"{name}/mine.py").share for name in ("one", "two", "one")] == [0.1, 0.2, 0.1]


def test_a_toml_file_nests_agents_and_its_paths_are_its_own():
    write("setup/mine.py", MINE)
    write("setup/w.csv", "date,symbol,weight\n2024-01-02,S000,1\n")
    text = """
        agent = "thompson"
        half_life = 60
        agents = ["equal", {agent = "mine.py:Mine", share = 0.5}, {agent = "weights", file = "w.csv"}]
    """
    agent = build_agent(f"{write('setup/all.toml', text)}:speed=0.5")
    assert spec_of(agent) == "thompson:agents=equal+(Mine:share=0.5)+(weights:file=setup/w.csv),half_life=60,speed=0.5"
    assert files_of(agent) == [Path("setup/mine.py").resolve(), Path("setup/w.csv").absolute()]


@pytest.mark.parametrize(
    ("text", "cause"),
    [("agent = equal", "line 1"), ("p = 1", "must name its agent"), ('agent = "a.toml"', "name itself")],
)
def test_a_bad_toml_file(text, cause):
    with pytest.raises(AgentError, match=rf"^a.toml: (?!a.toml).*{cause}"):
        build_agent(write("a.toml", text))


def test_other_packages_add_agents(folder, monkeypatch):
    write("site/their_agents.py", MINE)
    write("site/theirs-1.dist-info/METADATA", "Name: theirs\nVersion: 1\n")
    points = "[nextopen.agents]\ntheirs = their_agents:Mine\nequal = their_agents:Mine\nbroken = not_there:Agent\n"
    write("site/theirs-1.dist-info/entry_points.txt", points)
    monkeypatch.syspath_prepend(folder / "site")
    agent = build_agent("theirs:share=0.5")
    assert (b'"name","theirs"' in recipe_of(agent), rebuilt(agent).share) == (True, 0.5)
    assert spec_of(build_agent("equal")) == "equal"
    listing = CliRunner().invoke(app).output
    assert "theirs: Holds the first asset.\n    share=1\n" in listing
    assert "broken: cannot be loaded" in listing


def test_the_agents_command_lists_parameters():
    listing = CliRunner().invoke(app).output
    assert all(f"\n{name}: " in f"\n{listing}" for name in BUILT_IN)
    assert "cannot be loaded" not in listing
    rows = json.loads(CliRunner().invoke(app, ["dwp", "weights", "--format", "json"]).output)
    assert [(row["parameter"], row["default"]) for row in rows[:3]] == [
        ("p", "0.5"),
        ("file", None),
        ("dates", "none"),
    ]


def test_with_parameters_leaves_the_original_alone():
    agent = Thompson(agents=["equal", Dwp(p=2)])
    changed = with_parameters(agent, speed="0.5", half_life=10)
    assert spec_of(changed) == "thompson:agents=equal+(dwp:p=2),half_life=10,speed=0.5"
    assert spec_of(agent) == "thompson:agents=equal+(dwp:p=2)"
    assert changed.agents[1] is not agent.agents[1]


def test_a_recipe_gives_the_same_run_in_another_process_and_folder(folder):
    write("code/far_helper.py", "def size(): return 0.5")
    write("code/near_helper.py", "def size():\n    import far_helper\n    return far_helper.size()")
    write("code/unused.py", "")
    write("code/mine.py", "\n    import near_helper" + MINE.replace("self.share", "near_helper.size()"))
    write("w.csv", "date,symbol,weight\n2024-01-02,S001,1\n")
    agent = build_agent("thompson:agents=code/mine.py:Mine+(weights:file=w.csv)+equal")
    assert [file.name for file in files_of(agent)] == ["far_helper.py", "mine.py", "near_helper.py", "w.csv"]
    code = f"""
        import sys
        sys.path.append({str(Path(__file__).parents[2])!r})
        from agent_tools import *
        from nextopen.agents.config.recipes import from_recipe
        print(run(market_of(factor_returns(40, 3)), from_recipe(bytes.fromhex(sys.argv[1]))).wealth.iloc[-1].to_dict())
    """
    command = [sys.executable, "-c", dedent(code), recipe_of(agent).hex()]
    elsewhere = subprocess.run(command, cwd=folder.parent, capture_output=True, text=True, check=True).stdout
    assert elsewhere.strip() == str(run(market_of(factor_returns(40, 3)), agent).wealth.iloc[-1].to_dict())


def test_recipes_hold_functions_packages_and_arrays(folder, monkeypatch):
    write("g.py", "def flat(mu): return 1.0")
    agent = build_agent("entropy:function=g.py:flat")
    assert rebuilt(agent).function is agent.function
    assert files_of(agent) == [Path("g.py").resolve()]

    write("my_package/__init__.py", "")
    write("my_package/sizes.py", "SIZE = 1")
    write("my_package/mine.py", "\n    from . import sizes" + MINE)
    monkeypatch.syspath_prepend(folder)
    from my_package.mine import Mine

    assert f'"folder","{folder}"'.encode() in recipe_of(Mine())
    assert [file.name for file in files_of(Mine())] == ["__init__.py", "mine.py", "sizes.py"]

    values = np.arange(6, dtype=np.float32).reshape(2, 3) / 7
    np.testing.assert_array_equal(rebuilt(Typed(anything=values)).anything, values, strict=True)
    assert rebuilt(Typed(anything={"path": ("x", {1: None})})).anything == {"path": ("x", {1: None})}


class OwnInit(Agent):
    def __init__(self, days=3):
        self.days, self.seen, self.rng = days, {}, np.random.default_rng(0)


class Derived(Agent):
    days: int = 3

    def __init__(self, days=3):
        self.days, self.twice = days, 2 * days


def test_an_init_of_ones_own_takes_rules_and_follows_changes():
    agent = build_agent(f"{__file__}:OwnInit:days=5,speed=0.5")
    assert (agent.days, agent.speed) == (5, 0.5)
    assert rebuilt(with_parameters(OwnInit(), band=0.1)).band == 0.1
    assert rebuilt(with_parameters(Derived(), days=4)).twice == 8


class WithDefaults(Agent):
    file: Path = Path("model.json")
    seen = []  # noqa: RUF012 (each run has its own copy)


def test_a_default_path_is_made_absolute_too():
    write("model.json", "{}")
    agent = with_parameters(WithDefaults(), speed=0.5)
    assert files_of(agent).count(rebuilt(agent).file) == 1
    assert spec_of(rebuilt(agent)) == "WithDefaults:speed=0.5"


def test_what_cannot_be_rebuilt_is_refused():
    class Local(Agent):
        pass

    trained = UCB1()
    trained.model = [1, 2]
    for agent, cause in [
        (Local(), "at the top of a .py file"),
        (Thompson(agents=[Entropy(function=lambda mu: 1)]), "at the top of a .py file"),
        (Typed(anything=iter([])), "a list_iterator cannot be stored"),
        (OwnInit(days=5), "its days is not a parameter"),
        (trained, "its model is not a parameter"),
    ]:
        with pytest.raises(AgentError, match=cause):
            recipe_of(agent)
    with pytest.raises(nextopen.StorageError, match="format 99"):
        from_recipe(recipe_of(UCB1()).replace(b"[1,", b"[99,", 1))


@pytest.mark.parametrize(
    ("source", "cause"),
    [(None, "typed in a notebook"), ("", "would run all of"), ('if __name__ == "__main__": 1', None)],
)
def test_a_class_in_the_main_script_needs_a_guarded_file(source, cause, monkeypatch):
    main = type(sys)("__main__")
    if source is not None:
        main.__file__ = str(write("script.py", dedent(MINE) + source))
    monkeypatch.setitem(sys.modules, "__main__", main)
    exec(dedent(MINE), vars(main))
    if cause:
        with pytest.raises(AgentError, match=cause):
            recipe_of(main.Mine())
    else:
        assert rebuilt(main.Mine(share=0.5)).share == 0.5
