"""Every page, with who may ask for it. Those that name nobody are the admin's."""

from nbmilter.console.pages import held, messages, notice, overview, signing_in, teaching, trials
from nbmilter.console.web import Page

PAGES = (
    Page("GET", "/sign-in", signing_in.form, "anyone"),
    Page("POST", "/sign-in", signing_in.sign_in, "anyone"),
    Page("POST", "/sign-out", signing_in.sign_out, "signed_in"),
    Page("GET", "/", overview.home, "signed_in"),
    Page("GET", "/accounts", overview.accounts),
    Page("POST", "/accounts/resume", overview.resume),
    Page("GET", "/messages", messages.search, "signed_in"),
    Page("GET", "/messages/{id}", messages.one, "signed_in"),
    Page("GET", "/quarantine", held.listing, "signed_in"),
    Page("POST", "/quarantine", held.act, "signed_in"),
    Page("GET", "/quarantine/{id}", held.one, "signed_in"),
    Page("GET", "/quarantine/{id}/download", held.download),
    Page("POST", "/teach", teaching.teach, "signed_in"),
    Page("POST", "/undo", teaching.undo_version, "signed_in"),
    Page("GET", "/review", teaching.review),
    Page("GET", "/teachers", teaching.teachers),
    Page("POST", "/teachers/undo", teaching.undo_teacher),
    Page("GET", "/history", teaching.history),
    Page("POST", "/history/rollback", teaching.roll_back),
    Page("GET", "/senders", teaching.senders, "signed_in"),
    Page("POST", "/senders", teaching.choose_sender, "signed_in"),
    Page("GET", "/replay", trials.replay_form),
    Page("POST", "/replay", trials.replay_lines),
    Page("GET", "/scan", trials.scan_form),
    Page("POST", "/scan", trials.scan, largest_form=trials.LARGEST_MESSAGE),
    Page("GET", "/notice/{token}", notice.listing, "anyone"),
    Page("POST", "/notice/{token}", notice.act, "anyone"),
    Page("GET", "/notice/{token}/{id}", notice.preview, "anyone"),
)
