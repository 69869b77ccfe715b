# Reads lines of "LABEL PATH". Prints each message's Bayes probability, then learns the message.
# The one argument is an empty folder for the database.
use strict;
use warnings;
use Mail::SpamAssassin;
use Mail::SpamAssassin::PerMsgStatus;

my ($folder) = @ARGV;
my $filter = Mail::SpamAssassin->new({
    local_tests_only   => 1,
    dont_copy_prefs    => 1,
    userstate_dir      => $folder,
    userprefs_filename => "/dev/null",
    post_config_text   => <<"END",
dns_available no
bayes_path $folder/bayes
bayes_min_spam_num 1
bayes_min_ham_num 1
bayes_auto_learn 0
END
});
$filter->init(1);
my ($bayes) = grep { $_->isa('Mail::SpamAssassin::Plugin::Bayes') } $filter->get_loaded_plugins_list();

while (my $line = <STDIN>) {
    chomp $line;
    my ($label, $path) = split ' ', $line, 2;
    open my $file, '<:raw', $path or die "$path: $!";
    my $message = $filter->parse($file);

    my $status = Mail::SpamAssassin::PerMsgStatus->new($filter, $message);
    $status->extract_message_metadata();
    my $probability = $bayes->scan($status, $message);
    printf "%.17g\n", $probability // 0.5;
    $status->finish();

    $filter->learn($message, undef, $label eq 'spam' ? 1 : 0, 0)->finish();
    $message->finish();
}
$filter->finish();
