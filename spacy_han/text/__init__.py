"""Turns a string into tokens, sentences, n-grams and pinyin."""
