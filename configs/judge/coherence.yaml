# The judge of the metric coherence: human texts against texts that repeat, stray, are shuffled or are negated.
extends: judge/relatedness
aspect: coherence
