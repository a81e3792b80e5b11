"""Reading devcontainer.json: `wks recipe show` and `wks trust`. Nothing here starts a sandbox."""

import json
import os
import shutil
import subprocess
from concurrent.futures import ThreadPoolExecutor

import pytest
from support import npm

FILE = ".devcontainer/devcontainer.json"
STAGES = [f"{s}Command" for s in "initialize onCreate updateContent postCreate postStart postAttach".split()]
BUILD = "let its image build fetch from any public host"


@pytest.fixture
def show(cli, repo):
    """show(config, *arguments) writes the file, unless config is None, and returns the resolved recipe."""

    def run(config=None, *args, **options):
        if config is not None:
            repo.write(FILE, config if isinstance(config, (str, bytes)) else json.dumps(config))
        return cli("recipe", "show", "--json", *args, **{"cwd": repo, **options}).json()

    return run


def commands(recipe, stage):
    return {c["name"]: c["argv"] for step in recipe[stage] for c in step["commands"]}


def aside(recipe):
    return {item["property"]: item["why"] for item in recipe["aside"]}


def test_the_three_places_and_the_choice_among_several(cli, repo, show):
    assert show()["file"] is None and show()["builtin"] == "base"
    repo.write(".devcontainer/gpu/devcontainer.json", '{"name": "gpu"}')
    repo.write(".devcontainer/scripts/setup.sh")
    assert show()["name"] == "gpu"
    repo.write(".devcontainer/cpu/devcontainer.json", '{"name": "cpu", "forwardPorts": [80]}')
    assert "(cpu, gpu); choose one, as in --recipe cpu" in cli("recipe", "show", cwd=repo, status=1).err
    assert "did you mean 'gpu'" in cli("recipe", "show", "--recipe", "gpuu", cwd=repo, status=1).err

    assert "`wks trust --recipe cpu`" in cli("trust", "--recipe", "cpu", cwd=repo, status=1).err
    cli("trust", "--recipe", "cpu", "--yes", cwd=repo)
    assert show(None, "--recipe", "./cpu", cwd=repo / ".devcontainer")["granted"]
    assert show(None, ".devcontainer/gpu/devcontainer.json")["name"] == "gpu"
    cli.configure(recipe="cpu")
    assert show()["name"] == "cpu" and show(None, "--recipe", "gpu")["name"] == "gpu"
    cli.configure()

    repo.write(".devcontainer.json", '{"name": "dot"}')
    assert show()["name"] == "dot"
    assert show({"name": "top"})["name"] == "top"
    assert show(None, repo, cwd="/")["name"] == "top"
    assert show(None, "--recipe", "go")["builtin"] == "go"


def test_a_file_as_people_save_it(show):
    text = '\ufeff/* one\r\ntwo */ {\r\n"name": "a // b", // note\r\n"forwardPorts": [80,],\r\n}\r\n'
    for encoding in ("utf-8", "utf-16-le"):
        recipe = show(text.encode(encoding))
        assert (recipe["name"], recipe["forwardPorts"]) == ("a // b", ["80"])


def test_properties_are_resolved(repo, show):
    recipe = show(
        {
            "build": {"dockerfile": "Dockerfile", "context": "..", "target": "dev", "args": {"N": 3}},
            "features": {"r.test/f/go:1": "1.22", "./own": {"on": True, "l": ["a", "b"]}, "r.test/f/off": False},
            "containerEnv": {"A": "${containerWorkspaceFolder}/${localWorkspaceFolderBasename} ${HOME}"},
            "remoteEnv": {"PATH": "${containerEnv:PATH}:/x", "GONE": None, "ID": "${devcontainerId}"},
            "containerUser": "1000:1000",
            "remoteUser": "me",
            "userEnvProbe": "loginShell",
            "forwardPorts": [3000, "localhost:3000", "db:5432"],
            "appPort": "8000:80",
            "hostRequirements": {"cpus": 4, "memory": "2gb", "gpu": True},
            "onCreateCommand": "echo ${containerEnv:USER:nobody}",
            "postCreateCommand": ["make", "a b"],
            "postStartCommand": {"one": "true", "two": ["false"], "empty": ""},
            "mounts": ["source=${localWorkspaceFolder}/x,dst=/x,type=bind", {"type": "volume", "target": "/v/"}],
        }
    )
    assert len(recipe["remoteEnv"].pop("ID")) == 52
    wanted = {
        "dockerfile": str(repo / ".devcontainer/Dockerfile"),
        "context": str(repo.path),
        "target": "dev",
        "args": {"N": "3"},
        "features": {"r.test/f/go:1": {"version": "1.22"}, "./own": {"on": True, "l": "a,b"}},
        "containerEnv": {"A": "/workspaces/repo/repo ${HOME}"},
        "remoteEnv": {"PATH": "${containerEnv:PATH}:/x", "GONE": None},
        "containerUser": "1000:1000",
        "remoteUser": "me",
        "userEnvProbe": "loginShell",
        "forwardPorts": ["3000", "db:5432", "80"],
        "hostRequirements": {"cpus": 4, "memory": 2 << 30, "storage": 0},
        "binds": [{"source": str(repo / "x"), "target": "/x"}],
        "volumes": ["/v"],
        "builtin": None,
    }
    assert {key: recipe[key] for key in wanted} == wanted
    assert commands(recipe, "onCreateCommand") == {"": ["/bin/sh", "-c", "echo ${USER-nobody}"]}
    assert commands(recipe, "postCreateCommand") == {"": ["make", "a b"]}
    assert commands(recipe, "postStartCommand") == {"one": ["/bin/sh", "-c", "true"], "two": ["false"]}
    assert set(aside(recipe)) == {"hostRequirements gpu", "appPort 8000", "forwardPorts db:5432"}


def test_where_the_repo_lies(show):
    for source, target, folder, wanted in [
        (None, None, "/src", ("/src", "/src")),
        (None, None, "/workspaces/repo/app/", ("/workspaces/repo", "/workspaces/repo/app")),
        (None, None, "/", ("/workspaces/repo", "/workspaces/repo")),
        ("", "/w", None, ("/w", "/w")),
        ("", "/w", "/other", ("/other", "/other")),
        ("/..", "/all", "/all/repo/app", ("/all/repo", "/all/repo/app")),
        ("/app", "/w/app", None, ("/w", "/w/app")),
        ("/app", "/w", "/w/src", ("/workspaces/repo", "/workspaces/repo/app/src")),
    ]:
        mount = target and f"type=bind,source=${{localWorkspaceFolder}}{source},target={target}"
        recipe = show({"workspaceMount": mount, "workspaceFolder": folder})
        assert (recipe["workspace"], recipe["workspaceFolder"]) == wanted


def test_mistakes_name_their_place(cli, repo):
    for member, message in [
        ('"image": 3', "2:1: image: expected a text"),
        ('"image": "Not An Image"', "2:1: image: "),
        ('"forwardPorts": [80,\n 65536]', "3:2: forwardPorts: '65536' is not a port"),
        ('"remoteEnv": {"A": "${localEnv}"}', "2:15: remoteEnv: ${localEnv} needs a variable's name"),
        ('"workspaceFolder": "/tmp/../proc/1"', "2:1: workspaceFolder: the repo cannot lie at '/proc/1'"),
        ('"workspaceFolder": "src"', "2:1: workspaceFolder: the repo cannot lie at 'src'"),
        ('"postCreateCommand": {"a": 1}', "2:23: postCreateCommand: expected a shell line"),
        ('"mounts": ["source=a"]', "2:12: mounts: expected a mount"),
        ('"remoteUser": "-x"', "2:1: remoteUser: '-x' is not a user"),
        ('"dockerComposeFile": "c.yml"', '2:1: dockerComposeFile: add "service"'),
        ('"forwardPorts": [' + "1," * 1001 + "]", "2:1: forwardPorts: more than the limit of 1000"),
        ('"name": "' + "${env:BIG}" * 50 + '"', "2:1: name: the recipe is past its limit"),
        ('"customizations": {"wks": {"tols": []}}', "2:28: unknown setting 'tols'; did you mean 'tools'?"),
        ('"name": "a" "image": "b"', "2:13: "),
    ]:
        repo.write(FILE, "{\n" + member + "}")
        assert f"{FILE}:{message}" in cli("recipe", "show", cwd=repo, status=1, env={"BIG": "x" * 100000}).err


def test_what_would_widen_the_sandbox_grants_nothing(cli, repo, show):
    widening = {"runArgs": ["-v", "${env:HOME}:/h"], "privileged": True, "capAdd": ["ALL"], "securityOpt": ["x"]}
    recipe = show(widening | {"postCreateComand": "x", "name": "\x1b[2J"})
    assert (recipe["requests"], recipe["binds"], recipe["docker"]) == ([], [], False)
    assert set(aside(recipe)) == {*widening, "postCreateComand"}
    text = cli("recipe", "show", cwd=repo).out
    assert "did you mean 'postCreateCommand'?" in text and "privileged: a recipe cannot widen" in text
    assert "\x1b" not in text

    for config in [
        {"mounts": ["type=bind,source=/var/run/docker.sock,target=/var/run/docker-host.sock"]},
        {"runArgs": ["-v", "/var/run/docker.sock:/var/run/docker.sock"]},
        {"features": {"r.test/features/docker-in-docker:2": {}}},
        {"features": {"r.test/features/docker-outside-of-docker": {}}},
        {"customizations": {"wks": {"services": {"docker": {}}}}},
    ]:
        recipe = show(config)
        assert (recipe["requests"], recipe["binds"], recipe["docker"]) == ([], [], True)


def test_all_that_reaches_outside_is_a_request(repo, show, tmp_path):
    (repo / "link").symlink_to(tmp_path)
    (repo / "c.yml").write_text("services: {w: {image: r.test/w}, db: {image: 'r.test/db:${TAG:-1}'}, b: {build: .}}")
    pull, outside = "pull the image: r.test", f"read outside the repo: {tmp_path}"
    for config, wanted in [
        ({"image": "r.test/a:1"}, [f"{pull}/a"]),
        ({"image": "r.test/a", "customizations": {"wks": {"packages": ["jq"]}}}, [f"{pull}/a", BUILD]),
        ({"customizations": {"wks": {"packages": ["jq"]}}}, []),
        ({"image": "oci-archive:a.tar"}, []),
        ({"image": f"docker-archive:{tmp_path}/a.tar"}, [f"{outside}/a.tar"]),
        ({"build": {"dockerfile": "Dockerfile", "context": "../link"}}, [BUILD, outside]),
        ({"features": {"r.test/F:1": {}, "../link": {}}}, ["fetch the Feature: r.test/f", BUILD, outside]),
        ({"remoteEnv": {"A": "${localEnv:UNSET}"}}, ["read your variable: UNSET"]),
        ({"mounts": ["type=bind,src=../link,dst=/a"]}, [f"copy into the sandbox: {tmp_path}"]),
        ({"appPort": 80}, ["forward a port to this machine: 80"]),
        ({"initializeCommand": ["a", "b c"]}, ["run on this machine, outside any sandbox: a 'b c'"]),
        ({"customizations": {"wks": {"tools": ["go"]}}}, ["copy this program of yours into the sandbox: go"]),
        ({"customizations": {"wks": {"repos": ["../b"]}}}, ["copy this repo into the sandbox: ../b"]),
        (
            {"dockerComposeFile": "../c.yml", "service": "w"},
            [f"{pull}/db", f"{pull}/w", BUILD, "read your variable: TAG"],
        ),
    ]:
        recipe = show(config)
        assert (recipe["requests"], recipe["granted"]) == (wanted, not wanted), config


def test_values_stay_out_until_trusted(cli, repo, show):
    env = {"TOKEN": "made-up-token", "EMPTY": ""}
    config = {
        "image": "r.test/a:1",
        "remoteEnv": {"A": "${localEnv:TOKEN}", "B": "${env:EMPTY:x}", "C": "${env:UNSET:http://x}"},
        "initializeCommand": ["echo", "${localEnv:TOKEN}"],
        "mounts": ["type=bind,source=${localEnv:HOME}/.kube,target=/k"],
    }
    recipe = show(config, env=env)
    assert "made-up-token" not in json.dumps(recipe) and not recipe["granted"]
    assert "copy into the sandbox: ${HOME}/.kube" in recipe["requests"]
    assert "made-up-token" not in cli("trust", "--yes", cwd=repo, env=env).err
    assert show(env=env)["remoteEnv"] == {"A": "made-up-token", "B": "", "C": "http://x"}

    assert show(config | {"image": "r.test/a:2", "postCreateCommand": "make"}, env={"TOKEN": "another"})["granted"]
    assert not show(config | {"initializeCommand": ["echo", "${localEnv:TOKEN}", "x"]}, env=env)["granted"]
    disguised = show(config | {"mounts": ["type=bind,source=${env:UNSET:/srv},target=/k"]}, env=env)
    assert "copy into the sandbox: /srv" in disguised["requests"] and not disguised["granted"]


def test_a_missing_compose_file_is_shown_and_refused_at_a_run(cli, repo, show):
    assert "c.yml" in show({"dockerComposeFile": "c.yml", "service": "w"})["unusable"]
    assert f"{FILE}:1:2: dockerComposeFile: there is no file" in cli("run", "true", cwd=repo, status=125).err


def test_a_long_command_is_shown_whole(cli, repo):
    repo.write(FILE, json.dumps({"initializeCommand": "true" + " " * 20000 + "; echo the-end"}))
    assert "echo the-end" in cli("trust", cwd=repo, status=1).err


def test_a_built_in_recipe_lies_under_a_file_without_an_image(cli, repo, show):
    def installs(recipe):
        return [argv for stage in STAGES for argv in commands(recipe, stage).values()]

    repo.write("package.json", "{}")
    alone = show()
    assert (alone["builtin"], alone["reason"], alone["requests"]) == ("node", "package.json", [])
    assert "@npm" in alone["settings"]["allow"] and installs(alone) and alone["remoteUser"] is None
    assert "node, because of package.json" in cli("recipe", "show", cwd=repo).out
    cli("net", "check", "https://denied.test", "--recipe", "node", cwd=repo, status=1)

    assert installs(show({"name": "mine"})) == installs(alone)
    assert installs(show({"postCreateCommand": ["make"]})) == [["make"]]
    assert installs(show({"customizations": {"wks": {"setup": ["make"]}}})) == []
    own = show({"image": "r.test/a"})
    assert own["builtin"] is None and "allow" not in own["settings"]


def lay_out(sample, make_repo):
    repo = make_repo(sample.name)
    (repo / ".devcontainer").mkdir()
    for path in sample.iterdir():
        name = path.name.replace("parent--", "../")
        shutil.copyfile(path, repo / ".devcontainer" / name)
    return repo


def test_every_real_file_resolves(cli, devcontainers, make_repo):
    for sample in devcontainers:
        repo = lay_out(sample, make_repo)
        written = json.loads((sample / "expected.json").read_text())
        recipe = cli("recipe", "show", "--json", cwd=repo).json()
        lacks_compose_file = not all(map(os.path.exists, recipe["dockerComposeFile"]))
        assert bool(recipe["image"] or recipe["dockerfile"] or recipe["builtin"]) != lacks_compose_file, sample.name
        lacks_variable = "swift" in recipe["file"]  # a volume's target is one
        assert bool(recipe["unusable"]) == (lacks_compose_file or lacks_variable), recipe["unusable"]
        assert recipe["name"] == written.get("name")
        assert [s for s in STAGES if recipe[s]] == [s for s in STAGES if written.get(s)], sample.name
        assert not [why for why in aside(recipe).values() if why.startswith("not a property")], sample.name
        assert recipe["workspace"] in cli("recipe", "show", cwd=repo).out


def as_commands(written):
    named = written if isinstance(written, dict) else {"": written}
    return {name: ["/bin/sh", "-c", c] if isinstance(c, str) else c for name, c in named.items() if c}


def as_option(written):
    return ",".join(written) if isinstance(written, list) else written if isinstance(written, bool) else str(written)


def compare(ours, reference, repo):
    theirs, folder = reference["configuration"], repo / ".devcontainer"
    if ours["builtin"]:
        assert not theirs.keys() & {"image", "build", "dockerFile", "dockerComposeFile"}
    for key in ("name", "remoteUser", "userEnvProbe"):
        assert ours[key] == theirs.get(key) or (ours["builtin"] and key == "userEnvProbe" and key not in theirs), key
    for stage in STAGES:
        assert commands(ours, stage) == as_commands(theirs.get(stage)), stage
    assert ours["remoteEnv"] == theirs.get("remoteEnv", {})
    assert ours["containerEnv"].items() >= theirs.get("containerEnv", {}).items()
    assert set(ours["forwardPorts"]) >= {str(port) for port in theirs.get("forwardPorts", [])}
    assert ours["hostRequirements"]["cpus"] == theirs.get("hostRequirements", {}).get("cpus", 0)
    for name, options in theirs.get("features", {}).items():
        if f"features {name}" in aside(ours):
            assert ours["docker"] and "docker" in name
        else:
            options = {"version": options} if isinstance(options, str) else options
            assert ours["features"][name] == {key: as_option(value) for key, value in options.items()}
    for mount in theirs.get("mounts", []):
        if mount["type"] == "bind":
            assert {"source": mount["source"], "target": mount["target"]} in ours["binds"]
        else:
            assert mount["target"] in ours["volumes"]
    if "workspaceFolder" not in aside(ours) and ("service" not in theirs or "workspaceFolder" in theirs):
        assert ours["workspaceFolder"] == reference["workspace"]["workspaceFolder"]
    if "service" in theirs:
        return
    build = {"dockerfile": theirs.get("dockerFile"), "context": theirs.get("context", "."), **theirs.get("build", {})}
    assert ours["containerUser"] == theirs.get("containerUser")
    assert (ours["target"], ours["args"]) == (build.get("target"), build.get("args", {}))
    if build["dockerfile"]:
        for key in ("dockerfile", "context"):
            assert ours[key] == os.path.normpath(folder / build[key])
    else:
        assert ours["image"] == theirs.get("image")


@pytest.mark.slow
def test_real_files_resolve_as_the_reference_reads_them(cli, devcontainers, make_repo, env, tmp_path):
    program = npm.install("@devcontainers/cli", "0.80.0") / "devcontainer"
    offline = tmp_path / "offline.js"
    offline.write_text("require('net').Socket.prototype.connect = () => process.exit(99);")

    def read(repo):
        flags = ["--workspace-folder", repo, "--docker-path", "/bin/true", "--docker-compose-path", "/bin/true"]
        argv = ["node", "--require", offline, program, "read-configuration", *flags]
        done = subprocess.run(argv, env=env, capture_output=True, text=True, timeout=300)
        assert done.returncode == 0, done.stderr
        return json.loads(done.stdout)

    repos = [lay_out(sample, make_repo) for sample in devcontainers]
    with ThreadPoolExecutor(2) as pool:
        for repo, reference in zip(repos, pool.map(read, repos)):
            print(repo.path.name)
            cli("trust", "--yes", cwd=repo)
            compare(cli("recipe", "show", "--json", cwd=repo).json(), reference, repo)


def test_a_rewritten_script_of_the_initialize_command_asks_again(cli, repo, show):
    repo.write("prepare.sh", "true")
    show({"initializeCommand": "sh ${localWorkspaceFolder}/prepare.sh >log"})
    cli("trust", "--yes", cwd=repo)
    repo.write("log", "no script")
    assert show()["granted"]
    repo.write("prepare.sh", "false")
    assert not show()["granted"]


@pytest.mark.parametrize("earlier, size", [(0, 2 << 20), (64, 0)])
def test_so_does_one_past_the_limits_on_what_is_read(cli, repo, show, earlier, size):
    repo.write("first.sh", "true")
    repo.write("last", "#!/bin/sh\n" + "#" * size)
    show({"initializeCommand": "sh first.sh; " * earlier + "sh last"})
    cli("trust", "--yes", cwd=repo)
    assert show()["granted"]
    repo.write("last", repo.read("last") + "\nfalse")
    assert not show()["granted"]


def test_doctor_reads_the_whole_recipe(cli, repo):
    repo.write(FILE, '{"forwardPorts": ["many"]}')
    assert "is not a port" in cli("doctor", cwd=repo, status=1).out


@pytest.mark.parametrize("service", [None, "app", "other"])
def test_the_images_that_a_dockerfile_names_need_trust(cli, repo, show, service):
    services = {"app": {"image": "one", "volumes": ["..:/src"]}, "other": {"image": "one"}}
    services.get(service, {}).update(build=".", image="built")
    repo.write(".devcontainer/compose.yml", json.dumps({"services": services}))
    repo.write(".devcontainer/Dockerfile", "FROM one:1\n")
    show({"dockerComposeFile": "compose.yml", "service": "app"} if service else {"dockerFile": "Dockerfile"})
    cli("trust", "--yes", cwd=repo)
    repo.write(".devcontainer/Dockerfile", "FROM one:2\nRUN true\n")
    assert show()["granted"]
    repo.write(".devcontainer/Dockerfile", "FROM one:2\nCOPY --from=corp.test/private / /\n")
    assert not show()["granted"]
    assert "pull the image: corp.test/private" in show()["requests"]


def test_a_port_of_another_host_is_listed_as_left_aside(show):
    assert list(aside(show({"forwardPorts": [80, "db:5432"]}))) == ["forwardPorts db:5432"]


def test_a_build_argument_is_asked_for_and_holds_no_secret(cli, repo, show):
    cli.env.update(KEY="made-up-0123456789abcdef", PLAIN="plain", ELSEWHERE="other")
    cli("secret", "add", "TOKEN", "--host", "api.test", "--from-env", "KEY")
    build = {"dockerfile": "Dockerfile", "args": {"A": "x ${localEnv:KEY}", "B": "${env:PLAIN}"}}
    requests = show({"build": build, "remoteEnv": {"C": "${localEnv:ELSEWHERE}"}})["requests"]
    assert [r for r in requests if r.startswith("give")] == [f"give {n} to its image build" for n in ("KEY", "PLAIN")]
    cli("trust", "--yes", cwd=repo)
    args = show()["args"]
    assert args["B"] == "plain" and args["A"].startswith("x ") and cli.env["KEY"] not in args["A"]


def test_base_images_are_among_the_pulls(repo, show):
    repo.write("Dockerfile", "FROM one.test/a:1 AS a\nFROM a\nCOPY --from=two.test/b /x /\n")
    repo.write("c.yml", "services: {w: {image: one.test/a}, side: {build: .}}")
    for config in ({"build": {"dockerfile": "../Dockerfile"}}, {"dockerComposeFile": "../c.yml", "service": "w"}):
        assert show(config)["requests"] == ["pull the image: one.test/a", "pull the image: two.test/b", BUILD]
