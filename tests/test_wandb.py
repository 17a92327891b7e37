"""The real client, offline or against a server of recorded replies, and its run files read back."""

import json
import shlex
import signal
import subprocess
import sys
import threading
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from pathlib import Path
from unittest import mock

import numpy as np
import pandas as pd
import pytest
import wandb
import yaml
from PIL import Image
from processes import PATIENCE, Process, on_ranks, probe, succeeded
from small_runs import command, history, nica, resume
from wandb_faults import be_impatient

from nica_lightning.training import tracking
from nica_lightning.training.dashboard import workspace

ON = ["--wandb_project", "tests"]


@pytest.fixture(autouse=True, scope="module")
def client_is_closed():
    yield
    wandb.teardown()


class Logged:
    """The run file of one start, or one resume."""

    def __init__(self, folder):
        (file,) = folder.glob("*.wandb")
        inspect = [sys.executable, "-m", "wandb", "leet", "inspect", "--json", file]
        lines = subprocess.check_output(inspect, text=True, timeout=PATIENCE).splitlines()
        self.files, self.records = folder / "files", [json.loads(line) for line in lines]
        self.rows = [record["item"] for record in self.of("history")]
        self.summary = {k: v for r in self.of("summary") for k, v in r["update"].items()}
        self.run = self.of("run")[0]

    def of(self, kind):
        return [record[kind] for record in self.records if kind in record]


def logs(run):
    return [Logged(folder) for folder in sorted(run.glob("wandb/offline-run-*"))]


def faces(root):
    """Bright or dark noise, laid out as CelebA is, with brightness as its attribute."""
    (root / "img_align_celeba").mkdir(parents=True)
    rng, lines = np.random.default_rng(0), ["image_id,Bright"]
    for i in range(1, 81):
        pixels = rng.integers(100, size=(22, 18, 3), dtype=np.uint8) + 150 * (i % 2)
        Image.fromarray(pixels).save(root / f"img_align_celeba/{i:06}.jpg")
        lines.append(f"{i:06}.jpg,{1 if i % 2 else -1}")
    (root / "list_attr_celeba.csv").write_text("\n".join(lines))
    return root


def test_runs_log_all_that_the_dashboard_shows(tmp_path, capsys):
    nica(command("oct", tmp_path / "oct", *ON, "--model.steps", 5, "--wandb_checkpoint", "true"))
    assert f"wandb sync {tmp_path}/oct/wandb/offline-run-*" in capsys.readouterr().err
    small = "--data.image_size 8 --model.widths [8] --model.n_components 3 --trainer.max_epochs 2"
    given = ["--data.root", faces(tmp_path / "faces"), "--run_dir", tmp_path / "vae"]
    nica(["fit", "--config", "celeba.yaml", *small.split(), *given])
    nica(command("vae", tmp_path / "spots", *ON, "--trainer.max_epochs", 1))

    keys, settings = set(), set()
    runs = [("oct", "tests", "adam"), ("vae", "nica-celeba", "adamw"), ("spots", "tests", "adamw")]
    for name, project, solver in runs:
        folder = tmp_path / name
        (logged,) = logs(folder)
        config = yaml.safe_load((folder / "config.yaml").read_text())
        group = f"{config['model']['class_path']} on {config['data']['class_path']}"
        assert (logged.run["project"], logged.run["run_group"]) == (project, group)
        assert config.items() <= logged.run["config"]["update"].items()
        settings |= set(pd.json_normalize(logged.run["config"]["update"]))
        for row, written in zip(logged.rows[:-1], history(folder).to_dict("records"), strict=True):
            assert {key: row[key] for key in written} == pytest.approx(written)
        assert json.loads((folder / "summary.json").read_text()).items() <= logged.summary.items()
        assert logged.summary["solver"] == solver
        models = [a for a in logged.of("artifact") if a["type"] == "model"]
        assert len(models) == (name == "oct")
        pictures = [path for key, path in logged.rows[-1].items() if key.endswith(".path")]
        pictures = [logged.files / path for path in pictures if path.endswith(".png")]
        assert len(pictures) >= 3
        for picture in pictures if name != "spots" else []:
            assert np.asarray(Image.open(picture).convert("L")).mean() > 40, picture
        keys |= {key.partition(".")[0] for row in logged.rows for key in row}
        keys |= set(pd.json_normalize(logged.summary))
        if name == "vae":
            table = json.loads((logged.files / logged.rows[-1]["attributes.path"]).read_text())
            assert table["data"][0][table["columns"].index("attribute")] == "Bright"

    start = tracking.Tracker._start
    with mock.patch.object(tracking.Tracker, "_start", autospec=True, side_effect=start) as started:
        nica(["stability", tmp_path / "oct"])
    assert [call.args[1] for call in started.call_args_list] == [True]  # Offline, as its fit was.
    fitted, judged = logs(tmp_path / "oct")
    verdict = pd.read_csv(tmp_path / "oct/stability.csv")
    assert judged.run["run_id"] == fitted.run["run_id"]
    assert judged.summary["reliable_sources"] == verdict["reliable"].sum()
    keys |= {key.partition(".")[0] for key in judged.summary}

    for section in workspace("tests", "someone").sections:
        for panel in section.panels:
            named = [
                *([panel.x, *panel.y] if hasattr(panel, "y") else []),
                *getattr(panel, "metrics", []),
                *getattr(panel, "media_keys", []),
                *([panel.table_name] if hasattr(panel, "table_name") else []),
            ]
            assert named
            assert set(named) <= keys
            assert not getattr(panel, "groupby", None) or panel.groupby.name in settings


def test_a_resumed_run_continues_its_wandb_run_and_one_rank_logs(tmp_path):
    stop = probe("Interrupt", name="SIGTERM", step=6)
    assert Process(command("adam", tmp_path, *ON, *stop)).wait().status != 0
    succeeded(on_ranks(resume(tmp_path)))
    first, second = logs(tmp_path)
    assert first.run["run_id"] == second.run["run_id"]
    assert [each.of("exit")[0]["exit_code"] for each in (first, second)] == [1, 0]
    rows = first.rows + second.rows
    assert [row["epoch"] for row in rows if "val_loss" in row] == [0, 1, 2, 3]
    # The server drops a row whose step does not rise.
    assert np.diff([row["_step"] for row in rows]).min() > 0


@pytest.fixture
def server(tmp_path):
    """Stands in for W&B on this machine. Gives what it was asked, and a client's environment.

    It is out of service once the run `outage` has finished an epoch.
    """
    asked = []

    class Replies(BaseHTTPRequestHandler):
        def do_POST(self):
            body = self.rfile.read(int(self.headers["Content-Length"]))
            if (tmp_path / "outage/metrics.csv").exists():
                self.send_error(503)
                return
            request = {"query": "", **(json.loads(body) if self.path == "/graphql" else {})}
            asked.append(request)
            view = {"id": "1", "name": "nw-abc-v", "updatedAt": "2026-01-01T00:00:00"}
            reply = {"data": {"viewer": {"id": "1", "entity": "someone", "username": "someone"}}}
            if "upsertBucket" in request["query"]:
                project = {"name": "tests", "entity": {"name": "someone"}}
                run = {"id": "1", "name": request["variables"]["name"], "project": project}
                reply = {"data": {"upsertBucket": {"bucket": run}}}
            if "upsertView" in request["query"]:
                reply = {"data": {"upsertView": {"view": view, "inserted": True}}}
                if request["variables"]["projectName"] == "absent":
                    reply = {"errors": [{"message": "project not found"}]}
            self.send_response(200)
            self.end_headers()
            self.wfile.write(json.dumps(reply).encode())

        def log_message(self, *_):
            pass

    with ThreadingHTTPServer(("127.0.0.1", 0), Replies) as listening:
        threading.Thread(target=listening.serve_forever, daemon=True).start()
        env = {
            "WANDB_BASE_URL": f"http://127.0.0.1:{listening.server_port}",
            "NETRC": str(tmp_path / "netrc"),
            "WANDB_API_KEY": "",
            **dict.fromkeys(["WANDB_MODE", "WANDB_SERVICE", "WANDB_IDENTITY_TOKEN_FILE"]),
        }
        yield asked, env
        listening.shutdown()


def test_without_a_login_a_run_is_offline_and_a_dashboard_is_refused(server, tmp_path):
    asked, env = server
    run = tmp_path / "my run"
    output = succeeded([Process(command("adam", run, *ON, "--trainer.max_epochs", 1), env).wait()])
    (advice,) = (line for line in output.splitlines() if "wandb sync" in line)
    assert shlex.split(advice)[-1] == f"{run}/wandb/offline-run-*"
    assert len(list(run.glob("wandb/offline-run-*/*.wandb"))) == 1

    refused = Process(["dashboard", "--project", "tests"], env).wait()
    assert (refused.status, refused.output.count("\n")) == (1, 1)
    assert "wandb login" in refused.output
    assert not asked


def test_the_dashboard_is_saved_for_the_user(server):
    asked, env = server
    env |= {"WANDB_API_KEY": "0" * 40}
    output = succeeded([Process(["dashboard", "--project", "tests"], env).wait()])
    assert "/someone/tests?nw=" in output
    (saved,) = (request["variables"] for request in asked if "upsertView" in request["query"])
    assert (saved["entityName"], saved["projectName"]) == ("someone", "tests")
    assert "val_c_oct" in saved["spec"]

    refused = Process(["dashboard", "--project", "absent", "--entity", "team"], env).wait()
    assert refused.status == 1
    assert "project not found" in refused.output
    assert "Traceback" not in refused.output


def test_a_server_that_does_not_answer_does_not_stop_a_run(tmp_path, monkeypatch, capsys):
    init, modes = wandb.init, []

    def unreachable_at_first(**arguments):
        modes.append(arguments["mode"])
        if len(modes) == 1:
            raise wandb.CommError("timed out")
        return init(**arguments)

    monkeypatch.setattr(tracking.wandb, "init", unreachable_at_first)
    nica(command("adam", tmp_path, *ON, "--trainer.max_epochs", 1))
    assert modes[1] == "offline"
    assert "logs offline: timed out" in capsys.readouterr().err
    assert (tmp_path / "sources.csv").exists()


def test_a_server_that_fails_midway_does_not_hold_the_run(server, tmp_path):
    env, run = server[1] | {"WANDB_API_KEY": "0" * 40}, tmp_path / "outage"
    output = succeeded([Process(command("adam", run, *ON), env, be_impatient).wait()])
    assert "W&B run: http://127.0.0.1" in output
    (advice,) = (line for line in output.splitlines() if "Upload the rest" in line)
    assert_whole(Logged(Path(shlex.split(advice)[-1])), run)


def assert_whole(logged, run):
    assert [row["epoch"] for row in logged.rows if "val_loss" in row] == [0, 1, 2, 3]
    assert json.loads((run / "summary.json").read_text()).items() <= logged.summary.items()
    assert logged.of("exit")[0]["exit_code"] == 0


def ending_service(**arguments):
    spec = {"class_path": "wandb_faults.EndService", "init_args": arguments}
    return ["--trainer.callbacks+", json.dumps(spec)]


@pytest.mark.parametrize("step", [7, -1], ids=["midway", "after training"])
def test_a_run_outlives_the_clients_service(step, tmp_path):
    args = command("adam", tmp_path, *ON, *ending_service(name="SIGKILL", step=step))
    output = succeeded([Process(args, {"WANDB_SERVICE": None}).wait()])
    assert output.count("warning: W&B is not available") == 1
    assert "Traceback" not in output
    (logged,) = logs(tmp_path)  # What `wandb sync` is given.
    assert_whole(logged, tmp_path)
    assert len({path.name for path in tmp_path.glob("wandb/*/*.wandb")}) == 1  # One run id.


def test_a_signal_to_the_whole_job_still_saves(tmp_path):
    """SLURM signals every process of a job step."""
    args = command("adam", tmp_path, *ON, *ending_service(name="SIGTERM", step=7, with_fit=True))
    process = Process(args, {"WANDB_SERVICE": None}).wait()
    assert process.status == -signal.SIGTERM
    assert "Resume with" in process.output
    assert "Traceback" not in process.output
    (logged,) = logs(tmp_path)
    assert [row["epoch"] for row in logged.rows] == [0]


def test_a_job_that_is_killed_logs_its_lost_epochs_when_it_resumes(tmp_path):
    args = command("adam", tmp_path, *ON, *ending_service(name="SIGKILL", step=7, with_fit=True))
    assert Process(args, {"WANDB_SERVICE": None}).wait().status == -signal.SIGKILL
    nica(resume(tmp_path, "--trainer.callbacks", "null"))
    (logged,) = logs(tmp_path)
    assert_whole(logged, tmp_path)


def test_a_client_that_cannot_start_at_all_does_not_stop_a_run(tmp_path, capsys):
    with mock.patch.object(wandb, "init", side_effect=OSError("no service")) as init:
        nica(command("adam", tmp_path, *ON))
    assert init.call_count == 2
    assert "goes on without it: no service" in capsys.readouterr().err
    assert (tmp_path / "report.html").exists()


def test_a_disabled_client_is_silent(tmp_path):
    args = command("adam", tmp_path, *ON, "--trainer.max_epochs", 1)
    assert "W&B" not in succeeded([Process(args, {"WANDB_MODE": "disabled"}).wait()])
    assert not list(tmp_path.glob("wandb/*"))


def test_a_project_name_that_wandb_refuses_is_refused_at_once(tmp_path, capsys):
    with pytest.raises(SystemExit):
        nica(command("adam", tmp_path / "run", "--wandb_project", "a/b"))
    assert "--wandb_project" in capsys.readouterr().err
    assert not (tmp_path / "run").exists()
