"""Why a program takes as long as it does."""
