"""A message that names a command or an option names the console's own page or field instead."""

from dataclasses import replace

from rtfed.console.rewording import Rewording
from rtfed.report.page import Notice, Page, Text

_INSTEAD = {
    # The connection
    r"With --replace, the site gets": "If you join again, the site gets",
    r"needs a proxy: rtfed client route --help": "needs a proxy, give it under Connection.",
    r"give its authority with --ca-bundle FILE, to .*`rtfed client route`": "attach its authority under Connection",
    r"Each site sees its own with: rtfed client doctor": "Each site sees its own under Peers.",
    r"not pinned \(rtfed client trust\)": "not pinned under Peers",
    r"and run: rtfed client trust FINGERPRINT": "and type it in under Peers",
    # Cohorts
    r"Add it with: rtfed client add \S+ PATH": "Add it under Cohorts.",
    r"such as: --most-patients (\d+)": r"such as \1.",
    r"Declare a higher one: rtfed client add .* N$": "Add it again under Cohorts, with a higher one.",
    r"anew with: rtfed client add COHORT PATH": "anew by adding the cohort again.",
    r"add it again: rtfed client add COHORT PATH": "add the cohort again.",
    r" \(rtfed client waiting\)| Add --study to see who is usable for one\.": "",
    r"See: rtfed client waiting": "The cohort's page lists them.",
    r"\(`rtfed check` lists them all\.\)": "(The cohort's check lists them all.)",
    r"Name it under \[table\] in cohort\.toml: id = \"\.\.\.\"": "Choose the ID column",
    r"Name the clinical one under \[table\] in cohort\.toml: file = \"\.\.\.\"": "Choose one under ID column",
    r"Under \[columns\] in cohort\.toml, give the table's own header, as in .*? or absent = true if the site does not"
    r" record it": "Under Columns, choose the table's own header, or that the site does not record it",
    r"add it to the codes under \[columns\] in cohort\.toml": "choose its meaning under Columns",
    r"give it unit = \"cGy\" under \[columns\] in cohort\.toml": "choose that unit under Columns",
    r"Set decimal = .*? in cohort\.toml": "Choose the decimal mark under Columns",
    r"Set date_order = .*? in cohort\.toml": "Choose the order of dates under Columns",
    r"unless cohort\.toml sets (decimal and date_order|decimal|date_order)": "unless you settle that under Columns",
    r"([Uu]nder) \[columns\] in cohort\.toml": r"\1 Columns",
    r'(?<=nder Columns)(, as in|:) "[^"]*" = \{.*?\} \}': "",
    r'Under Columns, set "[^"]*" = \{ missing = .*? \}, or give its codes': "Under Columns, choose what it means",
    r': "[^"]*" = \{ missing = \[.*?\] \}, or give its codes': "",
    r"set dose = \S+( or \S+)? under \[plans\] in cohort\.toml": "choose what a dose file holds under Plans",
    r"set dose_type = \S+ or \S+ under \[plans\] in cohort\.toml": "choose the dose to use under Plans",
    r"until structures\.toml settles it": "until you settle it under Structure names",
    r"set (use = \S+(?: or use = \S+| \S+\])?) under \[plans\] in cohort\.toml": "choose under Plans",
    r"To choose, choose": "Choose",
    r"In structures\.toml, give its dose under this patient's \[patients\.\"ID\"\]": "On their page, give its dose",
    r"\bin structures\.toml": "under Structure names",
    # Studies and models
    r"`approve` measures the rest on generated patients, and shows it before it asks": (
        "The rest is measured on generated patients, and shown before you approve"
    ),
    r"Approve it with --leave-out, or reject it": "Tick the box that leaves them out, or reject the study",
    r" See: rtfed client (studies --json|models)": "",
    r"run this command again": "exclude them again",
    r"patients by `rtfed client results`": "patients",
    r"with --note \"TEXT\"": "in the note",
    r"--by takes a person's name of up to 100 letters, and --note": "The name takes up to 100 letters, and the note",
    r"or add --replace": "or tick the box that replaces it",
    # Advice
    r"--target (is|names)": r"A target \1",
    r"also with --target \"NAME=GY\"|also --target \"NAME=GY\"|with --target \"NAME=GY\"": "under Targets",
    r"--export is for": "Objectives for a planning system are for",
    r"--protocol is for": "A protocol is for",
    r"--trade-off is": "The trade-off is",
}
plain = Rewording(_INSTEAD)


def plain_page(page: Page) -> Page:
    """Its tables hold a coordinator's own words, and stay as they are."""
    blocks = [replace(one, text=plain(one.text)) if isinstance(one, Text | Notice) else one for one in page.blocks]
    return Page(page.title, blocks)
