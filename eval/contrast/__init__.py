"""Contrastive tests, such as ContraPro: does a translator prefer the right translation to wrong ones?"""
