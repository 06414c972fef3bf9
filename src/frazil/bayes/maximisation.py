"""The M-step: equations 9 to 11, and the priors on shifts and classes."""

from dataclasses import replace

import numpy as np

from frazil.bayes.ctf_refinement import fit_corrections
from frazil.bayes.expectation import Statistics
from frazil.bayes.gold_standard import gold_standard_maps
from frazil.bayes.model import Model, Problem, Step
from frazil.bayes.own_power import own_power_maps
from frazil.compute.progress import stage
from frazil.imaging.noise import fitted_scales, residual_noise

_LEAST_SHIFT_DEVIATION_PIXELS = 0.5


@stage("reconstruction")
def maximise(problem: Problem, model: Model, step: Step, statistics: Statistics) -> Model:
    if statistics.ctf:
        model = replace(model, corrections=fit_corrections(problem, model, statistics.ctf))
    if problem.gold_standard:
        model = gold_standard_maps(problem, model, step, statistics.backprojection)
    else:
        model = own_power_maps(problem, model, step, statistics.backprojection, statistics.class_weights)
    model = replace(model, class_shares=statistics.class_weights / statistics.class_weights.sum())
    if not step.align:
        return model
    shift_deviation = np.sqrt(statistics.squared_shifts.mean() / len(step.rows))
    return replace(
        model,
        noise_power=residual_noise(
            problem.spectra, step.rows, model.noise_power, statistics.seen, statistics.cross, statistics.power
        ),
        fit_nats=statistics.class_fit_nats / np.maximum(statistics.class_weights, 1)[:, None],
        contrast=model.contrast.learned(statistics.contrast, len(step.rows)),
        scales=fitted_scales(model.scales, statistics.cross, statistics.power),
        shift_deviation_boxes=max(float(shift_deviation), _LEAST_SHIFT_DEVIATION_PIXELS / problem.spectra.plane.box),
    )
