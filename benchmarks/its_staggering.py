"""Tracks one simulated timeframe as it would be read out with several staggered and unstaggered settings."""

import time
from dataclasses import replace

import click
import numpy as np

from o2flow.compute.backends import BACKEND_NAMES
from o2flow.its.frames import BC_PER_ORBIT, frame_times
from o2flow.its.labels import label_vertices
from o2flow.its.settings import make_settings
from o2flow.its.tracker import Tracker, open_tracker_backend
from o2flow.simulation.sample import SimulationOptions, simulate
from o2flow.simulation.scoring import score_tracks
from o2flow.simulation.staggering import regroup

_STEP, _ORBITS = 33, 32  # Collisions happen at every so many bunch crossings.
_EVENTS = {"pp": 1425, "PbPb": 40}  # 500 and 14 kHz
# A length and a delay for each layer.
_READOUTS = {
    "198": [(198, 0)],
    "594": [(594, 0)],
    "99 inner, 198 outer": [(99, 0)] * 3 + [(198, 0)] * 4,
    "198 inner, 594 outer": [(198, 0)] * 3 + [(594, 0)] * 4,
    "198 inner, 594 outer and 99 late": [(198, 0)] * 3 + [(594, 99)] * 4,
    "198, each layer 33 later": [(198, 33 * layer % 198) for layer in range(7)],
}


@click.command(help=__doc__)
@click.option("--beam-type", type=click.Choice(list(_EVENTS)), default="pp")
@click.option("--gpu-device", type=click.Choice(BACKEND_NAMES), default="cpu")
def main(beam_type: str, gpu_device: str) -> None:
    times = np.arange(BC_PER_ORBIT, (1 + _ORBITS) * BC_PER_ORBIT, _STEP)
    options = SimulationOptions(beam_type=beam_type, events=_EVENTS[beam_type], frames=len(times))
    sample = simulate(replace(options, noise=options.noise * _STEP / 198))
    timeframe, truth, settings = sample.timeframes[0], sample.truth, make_settings("async", beam_type, {})
    tracker = Tracker(open_tracker_backend(gpu_device, settings), settings)
    tracker.set_conditions(sample.conditions)
    clock = time.process_time if gpu_device == "cpu" else time.perf_counter
    click.echo("| Frames, in BC | Efficiency | Fakes | Clones | Vertex efficiency | Vertices twice | ms |")
    for name, readout in _READOUTS.items():
        simulated = (timeframe.clusters, truth["cluster_layer"], sample.conditions.dictionary)
        clusters, origins = regroup(*simulated, times, readout)
        seconds = []
        for _ in range(3):
            start = clock()
            tracker.run(clusters)
            seconds.append(clock() - start)
        result, report = tracker.run(clusters, lists_contributors=True)
        frames = np.searchsorted(frame_times(result.track_frames), times[truth["event_rof"]], "right") - 1
        result = replace(result, track_clusters=np.append(origins, -1)[result.track_clusters])
        score, lines = score_tracks(truth | {"event_rof": frames}, [result]), report.contributors
        events, purities = label_vertices(
            len(result.vertices), lines["vertex"], origins[lines["cluster"]], timeframe.labels
        )
        twice = 1 - len(set(events[purities > 0.5])) / np.count_nonzero(purities > 0.5)
        rates = (score.efficiency, score.fake_rate, score.duplicate_rate, score.vertex_efficiency, twice)
        click.echo(f"| {name} | {' | '.join(f'{rate:.2%}' for rate in rates)} | {1000 * min(seconds):.0f} |")


if __name__ == "__main__":
    main()
