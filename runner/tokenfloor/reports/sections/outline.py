"""What a report holds, in order. A section that is added here shows in the terminal, the page and Markdown."""

from tokenfloor.reports.contents import Note, Report, Section, UntrustedText
from tokenfloor.reports.sections.graders import evaluators_section, screening_section
from tokenfloor.reports.sections.judge import standing_section
from tokenfloor.reports.sections.quality import noise_section, rates_section, reliability_section, turns_section
from tokenfloor.reports.sections.spend import cost_section, plan_section, time_section


def outline(report: Report) -> list[Section]:
    notices = [Note(UntrustedText(notice), warns=True) for notice in report.run.summary.notices]
    sections = (
        turns_section(report),
        rates_section(report),
        evaluators_section(report),
        reliability_section(report),
        noise_section(report),
        standing_section(report.judges, report.kinships),
        screening_section(report),
        cost_section(report),
        time_section(report),
        plan_section(report),
        Section("notices", "Notices", notes=notices),
    )
    return [section for section in sections if section.grids or section.notes]
