"""One module per command: check the input, call the science, save."""

SYNOPSES = {
    "run": "Go from picks to a map, its states and their subunits.",
    "check_gpu": "Run every particle job on the GPU and on the CPU, and compare them.",
    "demo": "Make up a specimen with two states, and run everything on its images.",
    "refine": "Refine particles against a reference to a gold-standard map.",
    "classify2d": "Sort particles into 2D class averages, with no reference.",
    "select": "Keep the particles of some of a job's classes.",
    "abinitio": "Find a first map, or several, from the particles alone.",
    "classify3d": "Sort particles into 3D classes.",
    "postprocess": "Mask and sharpen a pair of half maps, and measure their resolution.",
    "reconstruct": "Make a map and its halves from particles with known poses.",
    "variability": "Count the states and find the motions of particles with known poses.",
    "flip": "Write a job's maps and poses in the other hand.",
    "segment": "Split a map into its subunits.",
    "train_segmenter": "Train the scorer of `segment` on atomic models, or on maps with models.",
    "simulate": "Make particle images with known parameters from maps or atomic models.",
    "info": "Say what a file holds and what is wrong with it.",
}
"""A line for each command, so that listing them imports none."""
