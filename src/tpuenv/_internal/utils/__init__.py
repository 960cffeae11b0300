"""Plumbing that knows nothing of TPUs: files, processes, threads, logins and progress."""
