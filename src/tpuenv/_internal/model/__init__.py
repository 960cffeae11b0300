"""The things that tpuenv is about: targets, locks, certificates, projects and TPUs."""
