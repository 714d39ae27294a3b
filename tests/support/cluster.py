"""A standalone Spark cluster on loopback, and the packed environment that runs on it."""

import os
import shutil
import subprocess
from contextlib import ExitStack, contextmanager
from pathlib import Path

from tests.support.integration import (
    CHECKOUT,
    SPARK_ENVIRONMENT,
    SPARK_HOME,
    find_free_port,
    wait_until,
)

# The programs that Spark's launch scripts and its archive extraction run.
SPARK_PROGRAMS = "bash cat chmod dirname env grep gzip id java ls ps readlink rm sh tar uname"


def create_path_without_python(directory, program_names=SPARK_PROGRAMS):
    """Return a value of PATH that has only `program_names`, which are separated by spaces."""
    directory.mkdir()
    for name in program_names.split():
        if path := shutil.which(name):
            (directory / name).symlink_to(os.path.realpath(path))
    return str(directory)


@contextmanager
def start_standalone_cluster(directory, spark_home=SPARK_HOME):
    """Yield the master URL of a cluster of two one-core workers that have no Python on PATH."""
    port = find_free_port()
    url = f"spark://127.0.0.1:{port}"
    environment = {name: os.environ[name] for name in ("JAVA_HOME",) if name in os.environ}
    environment |= SPARK_ENVIRONMENT | {
        "HOME": str(Path.home()),
        "PATH": create_path_without_python(directory / "bin"),
        "SPARK_HOME": str(spark_home),
        "SPARK_DAEMON_JAVA_OPTS": "-XX:TieredStopAtLevel=1 -Dspark.master.rest.enabled=false",
    }

    def start_daemon(name, main_class, host, *arguments):
        command = [spark_home / "bin/spark-class", f"org.apache.spark.deploy.{main_class}"]
        command += ["--host", host, "--webui-port", "0", *arguments]
        with open(directory / f"{name}.log", "w") as log:
            process = subprocess.Popen(
                command, cwd=directory, env=environment, stdout=log, stderr=log
            )
        cleanup.callback(process.wait)
        cleanup.callback(process.terminate)

    with ExitStack() as cleanup:
        start_daemon("master", "master.Master", "127.0.0.1", "--port", str(port))
        wait_until(lambda: "Starting Spark master" in (directory / "master.log").read_text())
        # A speculative attempt must run on another host, so the workers use two loopback names.
        for name, host in (("first", "127.0.0.1"), ("second", "localhost")):
            # Each executor extracts its own copy of an archive into the work directory.
            cleanup.callback(shutil.rmtree, directory / name, ignore_errors=True)
            resources = ["--cores", "1", "--memory", "1g"]
            start_daemon(
                name, "worker.Worker", host, *resources, "--work-dir", directory / name, url
            )
        wait_until(lambda: (directory / "master.log").read_text().count("Registering worker") == 2)
        yield url


def build_submit_options(master_url, conf):
    """Return spark-submit options. The keys of `conf` omit the `spark.` prefix."""
    conf = {
        "driver.host": "127.0.0.1",
        "executor.extraJavaOptions": "-XX:TieredStopAtLevel=1",
        **conf,
    }
    return ["--master", master_url, *(f"--conf=spark.{key}={value}" for key, value in conf.items())]


@contextmanager
def pack_environment(directory, *arguments, **variables):
    """Run `scripts/pack ARGUMENTS`, and yield the environment extracted from its archive.

    `variables` are added to its environment.
    The archive is the sibling `skipstream-env.tar.gz`. The build directory no longer exists.
    """
    build_directory, environment = directory / "build", directory / "skipstream-env"
    variables = {**os.environ, **variables, "SKIPSTREAM_DIST": str(build_directory)}
    subprocess.run([CHECKOUT / "scripts/pack", *arguments], check=True, env=variables)
    assert sorted(os.listdir(build_directory)) == ["skipstream-env", "skipstream-env.tar.gz"]
    archive = shutil.move(build_directory / "skipstream-env.tar.gz", directory)
    shutil.rmtree(build_directory)
    environment.mkdir()
    subprocess.run(["tar", "-C", environment, "-xzf", archive], check=True)
    yield environment
    shutil.rmtree(environment)
    os.remove(archive)
