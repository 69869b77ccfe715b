# A user moved a message out of Junk.
require ["copy", "environment", "imapsieve", "special-use", "variables", "vnd.dovecot.pipe"];

if environment :matches "imap.mailbox" "*" {
  set "destination" "${1}";
}

# Deleting spam, or filing it as spam elsewhere, does not say that it is ham.
if anyof (
  specialuse_exists "${destination}" "\\Trash",
  specialuse_exists "${destination}" "\\Junk",
  string :comparator "i;ascii-casemap" :matches "${destination}" [
    "Trash", "*/Trash", "*.Trash", "Trash/*", "Trash.*", "*Deleted Items", "*Deleted Messages",
    "Junk", "*/Junk", "*.Junk", "Junk/*", "Junk.*", "*Junk E-mail", "*Junk Email",
    "Spam", "*/Spam", "*.Spam"
  ]
) {
  stop;
}

if environment :matches "imap.user" "*" {
  pipe :copy "nbmilter-teach" ["ham", "${1}"];
}
