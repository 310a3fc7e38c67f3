# The judge of the metric order: human texts against texts with their sentences shuffled.
extends: judge/relatedness
aspect: order
