# Written by nbmilter. A folder is "junk", "kept" or "other", as for `nbmilter learn --doveadm`.
require ["copy", "date", "environment", "imap4flags", "imapsieve", "regex", "relational",
  "special-use", "variables", "vnd.dovecot.imapsieve", "vnd.dovecot.pipe"];

if environment :is "imap.cause" "COPY" {
  set "event" "moved";
} elsif environment :is "imap.cause" "APPEND" {
  set "event" "appended";
} elsif allof (environment :contains "imap.changedflags" "\\Deleted", hasflag "\\Deleted") {
  set "event" "deleted";
} else {
  stop;
}

# The user waits while nbmilter-teach runs for each message, so old mail must not slow the emptying
# or uploading of a big folder. Sieve cannot subtract, but these two zones lie eight days apart.
if allof (not string :is "${event}" "moved", currentdate :zone "-9600" :matches "date" "*") {
  if date :zone "+9600" :value "lt" "received" "date" "${0}" {
    stop;
  }
}

if environment :matches "imap.mailbox" "*" {
  set :lower "name" "/${0}/";
  set "here" "kept";
  if specialuse_exists "${0}" "\\Junk" {
    set "here" "junk";
    set "name" "";
  } elsif specialuse_exists "${0}" "\\Trash" {
    set "here" "other";
  }
  if string :regex "${name}" [
      "[./][] _!#*+~'[-]*(trash|bin|deleted|deleted[ _'-]?items|deleted[ _'-]?messages|recycle[ _'-]?bin|wastebasket|expunged|papierkorb|gelöscht|gelÖscht|geloscht|gelöschte[ _'-]?elemente|gelÖschte[ _'-]?elemente|geloschte[ _'-]?elemente|gelöschte[ _'-]?objekte|gelÖschte[ _'-]?objekte|geloschte[ _'-]?objekte|mülleimer|mÜlleimer)[] _!#*+~'[-]*([./].*)",
      "[./][] _!#*+~'[-]*(mulleimer|corbeille|éléments[ _'-]?supprimés|Éléments[ _'-]?supprimés|ÉlÉments[ _'-]?supprimÉs|elements[ _'-]?supprimes|papelera|elementos[ _'-]?eliminados|eliminados|paperera|cestino|posta[ _'-]?eliminata|lixeira|lixo|reciclagem|itens[ _'-]?excluídos|itens[ _'-]?excluÍdos|itens[ _'-]?excluidos|itens[ _'-]?eliminados|prullenbak)[] _!#*+~'[-]*([./].*)",
      "[./][] _!#*+~'[-]*(prullenmand|verwijderde[ _'-]?items|papperskorg|papperskorgen|borttaget|borttagna[ _'-]?objekt|papirkurv|slettet[ _'-]?post|slettede[ _'-]?elementer|roskakori|poistetut|kosz|elementy[ _'-]?usunięte|elementy[ _'-]?usuniĘte|elementy[ _'-]?usuniete|koš|koŠ|kos|odstraněná[ _'-]?pošta|odstranĚnÁ[ _'-]?poŠta)[] _!#*+~'[-]*([./].*)",
      "[./][] _!#*+~'[-]*(odstranena[ _'-]?posta|odstránené[ _'-]?položky|odstrÁnenÉ[ _'-]?poloŽky|odstranene[ _'-]?polozky|kuka|lomtár|lomtÁr|lomtar|törölt[ _'-]?elemek|tÖrÖlt[ _'-]?elemek|torolt[ _'-]?elemek|coș[ _'-]?de[ _'-]?gunoi|coȘ[ _'-]?de[ _'-]?gunoi|cos[ _'-]?de[ _'-]?gunoi|elemente[ _'-]?șterse|elemente[ _'-]?Șterse|elemente[ _'-]?sterse|smeće|smeĆe|smece)[] _!#*+~'[-]*([./].*)",
      "[./][] _!#*+~'[-]*(çöp|Çöp|ÇÖp|cop|çöp[ _'-]?kutusu|Çöp[ _'-]?kutusu|ÇÖp[ _'-]?kutusu|cop[ _'-]?kutusu|silinmiş[ _'-]?öğeler|silinmiş[ _'-]?Öğeler|silinmiŞ[ _'-]?ÖĞeler|silinmis[ _'-]?ogeler|корзина|Корзина|КОРЗИНА|удалённые|Удалённые|УДАЛЁННЫЕ|удаленные|Удаленные)[] _!#*+~'[-]*([./].*)",
      "[./][] _!#*+~'[-]*(УДАЛЕННЫЕ|удалённые[ _'-]?элементы|Удалённые[ _'-]?элементы|Удалённые[ _'-]?Элементы|УДАЛЁННЫЕ[ _'-]?ЭЛЕМЕНТЫ|удаленные[ _'-]?элементы|Удаленные[ _'-]?элементы|Удаленные[ _'-]?Элементы|УДАЛЕННЫЕ[ _'-]?ЭЛЕМЕНТЫ|кошик|Кошик|КОШИК|видалені|Видалені|ВИДАЛЕНІ|кошче|Кошче|КОШЧЕ|κάδος|Κάδος)[] _!#*+~'[-]*([./].*)",
      "[./][] _!#*+~'[-]*(ΚΆΔΟΣ|καδος|Καδος|ΚΑΔΟΣ|κάδος[ _'-]?απορριμμάτων|Κάδος[ _'-]?απορριμμάτων|Κάδος[ _'-]?Απορριμμάτων|ΚΆΔΟΣ[ _'-]?ΑΠΟΡΡΙΜΜΆΤΩΝ|καδος[ _'-]?απορριμματων|Καδος[ _'-]?απορριμματων|Καδος[ _'-]?Απορριμματων|ΚΑΔΟΣ[ _'-]?ΑΠΟΡΡΙΜΜΑΤΩΝ|διαγραμμένα|Διαγραμμένα|ΔΙΑΓΡΑΜΜΈΝΑ|διαγραμμενα|Διαγραμμενα|ΔΙΑΓΡΑΜΜΕΝΑ|אשפה|פריטים[ _'-]?שנמחקו)[] _!#*+~'[-]*([./].*)",
      "[./][] _!#*+~'[-]*(المهملات|سلة[ _'-]?المهملات|العناصر[ _'-]?المحذوفة|ゴミ箱|コミ箱|ごみ箱|こみ箱|削除済みアイテム|已删除|已删除邮件|垃圾箱|废件箱|垃圾桶|刪除的郵件|휴지통|지운[ _'-]?편지함|thùng[ _'-]?rác|thÙng[ _'-]?rÁc|thung[ _'-]?rac|ถังขยะ)[] _!#*+~'[-]*([./].*)",
      "[./][] _!#*+~'[-]*(sent|sent[ _'-]?items|sent[ _'-]?mail|sent[ _'-]?messages|gesendet|gesendete[ _'-]?elemente|gesendete[ _'-]?objekte|envoyés|envoyÉs|envoyes|éléments[ _'-]?envoyés|Éléments[ _'-]?envoyés|ÉlÉments[ _'-]?envoyÉs|elements[ _'-]?envoyes|messages[ _'-]?envoyés|messages[ _'-]?envoyÉs|messages[ _'-]?envoyes|enviados|enviadas|elementos[ _'-]?enviados)[] _!#*+~'[-]*([./].*)",
      "[./][] _!#*+~'[-]*(enviats|inviata|inviati|posta[ _'-]?inviata|itens[ _'-]?enviados|verzonden|verzonden[ _'-]?items|skickat|skickade[ _'-]?objekt|sendt|sendt[ _'-]?post|sendte[ _'-]?elementer|lähetetyt|lÄhetetyt|lahetetyt|wysłane|wysŁane|elementy[ _'-]?wysłane|elementy[ _'-]?wysŁane|odeslané)[] _!#*+~'[-]*([./].*)",
      "[./][] _!#*+~'[-]*(odeslanÉ|odeslane|odeslaná[ _'-]?pošta|odeslanÁ[ _'-]?poŠta|odeslana[ _'-]?posta|odoslané|odoslanÉ|odoslane|odoslaná[ _'-]?pošta|odoslanÁ[ _'-]?poŠta|odoslana[ _'-]?posta|elküldött|elkÜldÖtt|elkuldott|elküldött[ _'-]?elemek|elkÜldÖtt[ _'-]?elemek|elkuldott[ _'-]?elemek|trimise|elemente[ _'-]?trimise|poslano)[] _!#*+~'[-]*([./].*)",
      "[./][] _!#*+~'[-]*(gönderilenler|gÖnderilenler|gonderilenler|gönderilmiş[ _'-]?öğeler|gönderilmiş[ _'-]?Öğeler|gÖnderilmiŞ[ _'-]?ÖĞeler|gonderilmis[ _'-]?ogeler|отправленные|Отправленные|ОТПРАВЛЕННЫЕ|надіслані|Надіслані|НАДІСЛАНІ|изпратени|Изпратени|ИЗПРАТЕНИ|απεσταλμένα|Απεσταλμένα|ΑΠΕΣΤΑΛΜΈΝΑ|απεσταλμενα)[] _!#*+~'[-]*([./].*)",
      "[./][] _!#*+~'[-]*(Απεσταλμενα|ΑΠΕΣΤΑΛΜΕΝΑ|נשלח|פריטים[ _'-]?שנשלחו|المرسلة|العناصر[ _'-]?المرسلة|送信済み|送信済みアイテム|送信済みトレイ|送信済みメール|已发送|已发送邮件|寄件備份|보낸[ _'-]?편지함|đã[ _'-]?gửi|Đã[ _'-]?gửi|ĐÃ[ _'-]?gỬi|đa[ _'-]?gui|Đa[ _'-]?gui|drafts)[] _!#*+~'[-]*([./].*)",
      "[./][] _!#*+~'[-]*(draft|templates|entwürfe|entwÜrfe|entwurfe|vorlagen|brouillons|borradores|esborranys|bozze|rascunhos|concepten|utkast|kladder|kladd|luonnokset|robocze|kopie[ _'-]?robocze|wersje[ _'-]?robocze|szkice)[] _!#*+~'[-]*([./].*)",
      "[./][] _!#*+~'[-]*(koncepty|piszkozatok|ciorne|schițe|schiȚe|schite|skice|taslaklar|черновики|Черновики|ЧЕРНОВИКИ|чернетки|Чернетки|ЧЕРНЕТКИ|чернови|Чернови|ЧЕРНОВИ|πρόχειρα|Πρόχειρα|ΠΡΌΧΕΙΡΑ)[] _!#*+~'[-]*([./].*)",
      "[./][] _!#*+~'[-]*(προχειρα|Προχειρα|ΠΡΟΧΕΙΡΑ|טיוטות|المسودات|下書き|草稿|草稿箱|임시[ _'-]?보관함|thư[ _'-]?nháp|thƯ[ _'-]?nhÁp|thu[ _'-]?nhap|shared|shared[ _'-]?folders|public|public[ _'-]?folders|other[ _'-]?users|öffentliche[ _'-]?ordner|Öffentliche[ _'-]?ordner|offentliche[ _'-]?ordner)[] _!#*+~'[-]*([./].*)",
      "[./][] _!#*+~'[-]*(dossiers[ _'-]?publics|dossiers[ _'-]?partagés|dossiers[ _'-]?partagÉs|dossiers[ _'-]?partages|carpetas[ _'-]?públicas|carpetas[ _'-]?pÚblicas|carpetas[ _'-]?publicas|outbox|unsent[ _'-]?messages|postausgang|boîte[ _'-]?d[ _'-]?envoi|boÎte[ _'-]?d[ _'-]?envoi|boite[ _'-]?d[ _'-]?envoi|bandeja[ _'-]?de[ _'-]?salida|all[ _'-]?mail|virtual|notes|notizen|calendar|kalender)[] _!#*+~'[-]*([./].*)",
      "[./][] _!#*+~'[-]*(contacts|kontakte|tasks|journal|sync[ _'-]?issues|rss[ _'-]?feeds|chats|conversation[ _'-]?history)[] _!#*+~'[-]*([./].*)"
    ] {
    set "here" "other";
  } elsif string :is "${here}" "kept" {
    if string :regex "${name}" [
      "[./][] _!#*+~'[-]*(junk|junk[ _'-]?mail|junk[ _'-]?e[ _'-]?mail|spam|spams|spam[ _'-]?mail|bulk[ _'-]?mail|caughtspam|spamverdacht|unerwünscht|unerwÜnscht|unerwunscht|unerwünschte[ _'-]?e[ _'-]?mails|unerwÜnschte[ _'-]?e[ _'-]?mails|unerwunschte[ _'-]?e[ _'-]?mails|courrier[ _'-]?indésirable|courrier[ _'-]?indÉsirable|courrier[ _'-]?indesirable|indésirables|indÉsirables)[] _!#*+~'[-]*([./].*)",
      "[./][] _!#*+~'[-]*(indesirables|indésirable|indÉsirable|indesirable|éléments[ _'-]?indésirables|Éléments[ _'-]?indésirables|ÉlÉments[ _'-]?indÉsirables|elements[ _'-]?indesirables|pourriel|pourriels|correo[ _'-]?no[ _'-]?deseado|no[ _'-]?deseado|correo[ _'-]?basura|correu[ _'-]?brossa|posta[ _'-]?indesiderata|indesiderata|lixo[ _'-]?eletrônico|lixo[ _'-]?eletrÔnico|lixo[ _'-]?eletronico|lixo[ _'-]?electrónico)[] _!#*+~'[-]*([./].*)",
      "[./][] _!#*+~'[-]*(lixo[ _'-]?electrÓnico|lixo[ _'-]?electronico|e[ _'-]?mail[ _'-]?de[ _'-]?lixo|ongewenste[ _'-]?e[ _'-]?mail|ongewenst|ongewenste[ _'-]?berichten|skräppost|skrÄppost|skrappost|skräp|skrÄp|skrap|uønsket[ _'-]?e[ _'-]?mail|uØnsket[ _'-]?e[ _'-]?mail|uønsket[ _'-]?post|uØnsket[ _'-]?post|uønsket[ _'-]?e[ _'-]?post|uØnsket[ _'-]?e[ _'-]?post|uønsket|uØnsket)[] _!#*+~'[-]*([./].*)",
      "[./][] _!#*+~'[-]*(søppelpost|sØppelpost|roskaposti|wiadomości[ _'-]?śmieci|wiadomości[ _'-]?Śmieci|wiadomoŚci[ _'-]?Śmieci|wiadomosci[ _'-]?smieci|niechciane|nevyžádaná[ _'-]?pošta|nevyŽÁdanÁ[ _'-]?poŠta|nevyzadana[ _'-]?posta|nevyžádaná|nevyŽÁdanÁ|nevyzadana|nevyžiadaná[ _'-]?pošta|nevyŽiadanÁ[ _'-]?poŠta|nevyziadana[ _'-]?posta|levélszemét|levÉlszemÉt|levelszemet)[] _!#*+~'[-]*([./].*)",
      "[./][] _!#*+~'[-]*(kéretlen|kÉretlen|keretlen|e[ _'-]?mail[ _'-]?nedorit|neželjena[ _'-]?pošta|neŽeljena[ _'-]?poŠta|nezeljena[ _'-]?posta|gereksiz|gereksiz[ _'-]?e[ _'-]?posta|önemsiz|Önemsiz|onemsiz|önemsiz[ _'-]?e[ _'-]?posta|Önemsiz[ _'-]?e[ _'-]?posta|onemsiz[ _'-]?e[ _'-]?posta|İstenmeyen|istenmeyen|спам|Спам|СПАМ)[] _!#*+~'[-]*([./].*)",
      "[./][] _!#*+~'[-]*(нежелательная[ _'-]?почта|Нежелательная[ _'-]?почта|Нежелательная[ _'-]?Почта|НЕЖЕЛАТЕЛЬНАЯ[ _'-]?ПОЧТА|небажана[ _'-]?пошта|Небажана[ _'-]?пошта|Небажана[ _'-]?Пошта|НЕБАЖАНА[ _'-]?ПОШТА|нежелана[ _'-]?поща|Нежелана[ _'-]?поща|Нежелана[ _'-]?Поща|НЕЖЕЛАНА[ _'-]?ПОЩА|ανεπιθύμητα|Ανεπιθύμητα|ΑΝΕΠΙΘΎΜΗΤΑ|ανεπιθυμητα|Ανεπιθυμητα|ΑΝΕΠΙΘΥΜΗΤΑ|ανεπιθύμητη[ _'-]?αλληλογραφία|Ανεπιθύμητη[ _'-]?αλληλογραφία)[] _!#*+~'[-]*([./].*)",
      "[./][] _!#*+~'[-]*(Ανεπιθύμητη[ _'-]?Αλληλογραφία|ΑΝΕΠΙΘΎΜΗΤΗ[ _'-]?ΑΛΛΗΛΟΓΡΑΦΊΑ|ανεπιθυμητη[ _'-]?αλληλογραφια|Ανεπιθυμητη[ _'-]?αλληλογραφια|Ανεπιθυμητη[ _'-]?Αλληλογραφια|ΑΝΕΠΙΘΥΜΗΤΗ[ _'-]?ΑΛΛΗΛΟΓΡΑΦΙΑ|דואר[ _'-]?זבל|البريد[ _'-]?العشوائي|البريد[ _'-]?العشوايي|غير[ _'-]?هام|迷惑メール|垃圾邮件|垃圾郵件|스팸|스팸함|스팸메일함|정크[ _'-]?메일|thư[ _'-]?rác|thƯ[ _'-]?rÁc|thu[ _'-]?rac)[] _!#*+~'[-]*([./].*)",
      "[./][] _!#*+~'[-]*(อีเมลขยะ)[] _!#*+~'[-]*([./].*)"
    ] {
      set "here" "junk";
      set "name" "${2}";
    } elsif string :regex "${name}" "spam|junk|quarant|phish|virus|спам|Спам|СПАМ" {
      set "here" "other";
    }
  }
  if allof (string :is "${here}" "junk", string :regex "${name}" "(^|[^a-z])(ham|not?|non|kein|pas|false|good)([^a-z]|$)|(not?|non)(spam|junk)") {
    set "here" "other";
  }
}
if string :is "${here}" "other" {
  stop;
}

# Only a move into junk or out of it teaches.
if string :is "${event}" "moved" {
  if environment :matches "vnd.dovecot.mailbox-from" "?*" {
    set :lower "name" "/${0}/";
    set "source" "kept";
    if specialuse_exists "${0}" "\\Junk" {
      set "source" "junk";
      set "name" "";
    } elsif specialuse_exists "${0}" "\\Trash" {
      set "source" "other";
    }
    if string :regex "${name}" [
        "[./][] _!#*+~'[-]*(trash|bin|deleted|deleted[ _'-]?items|deleted[ _'-]?messages|recycle[ _'-]?bin|wastebasket|expunged|papierkorb|gelöscht|gelÖscht|geloscht|gelöschte[ _'-]?elemente|gelÖschte[ _'-]?elemente|geloschte[ _'-]?elemente|gelöschte[ _'-]?objekte|gelÖschte[ _'-]?objekte|geloschte[ _'-]?objekte|mülleimer|mÜlleimer)[] _!#*+~'[-]*([./].*)",
        "[./][] _!#*+~'[-]*(mulleimer|corbeille|éléments[ _'-]?supprimés|Éléments[ _'-]?supprimés|ÉlÉments[ _'-]?supprimÉs|elements[ _'-]?supprimes|papelera|elementos[ _'-]?eliminados|eliminados|paperera|cestino|posta[ _'-]?eliminata|lixeira|lixo|reciclagem|itens[ _'-]?excluídos|itens[ _'-]?excluÍdos|itens[ _'-]?excluidos|itens[ _'-]?eliminados|prullenbak)[] _!#*+~'[-]*([./].*)",
        "[./][] _!#*+~'[-]*(prullenmand|verwijderde[ _'-]?items|papperskorg|papperskorgen|borttaget|borttagna[ _'-]?objekt|papirkurv|slettet[ _'-]?post|slettede[ _'-]?elementer|roskakori|poistetut|kosz|elementy[ _'-]?usunięte|elementy[ _'-]?usuniĘte|elementy[ _'-]?usuniete|koš|koŠ|kos|odstraněná[ _'-]?pošta|odstranĚnÁ[ _'-]?poŠta)[] _!#*+~'[-]*([./].*)",
        "[./][] _!#*+~'[-]*(odstranena[ _'-]?posta|odstránené[ _'-]?položky|odstrÁnenÉ[ _'-]?poloŽky|odstranene[ _'-]?polozky|kuka|lomtár|lomtÁr|lomtar|törölt[ _'-]?elemek|tÖrÖlt[ _'-]?elemek|torolt[ _'-]?elemek|coș[ _'-]?de[ _'-]?gunoi|coȘ[ _'-]?de[ _'-]?gunoi|cos[ _'-]?de[ _'-]?gunoi|elemente[ _'-]?șterse|elemente[ _'-]?Șterse|elemente[ _'-]?sterse|smeće|smeĆe|smece)[] _!#*+~'[-]*([./].*)",
        "[./][] _!#*+~'[-]*(çöp|Çöp|ÇÖp|cop|çöp[ _'-]?kutusu|Çöp[ _'-]?kutusu|ÇÖp[ _'-]?kutusu|cop[ _'-]?kutusu|silinmiş[ _'-]?öğeler|silinmiş[ _'-]?Öğeler|silinmiŞ[ _'-]?ÖĞeler|silinmis[ _'-]?ogeler|корзина|Корзина|КОРЗИНА|удалённые|Удалённые|УДАЛЁННЫЕ|удаленные|Удаленные)[] _!#*+~'[-]*([./].*)",
        "[./][] _!#*+~'[-]*(УДАЛЕННЫЕ|удалённые[ _'-]?элементы|Удалённые[ _'-]?элементы|Удалённые[ _'-]?Элементы|УДАЛЁННЫЕ[ _'-]?ЭЛЕМЕНТЫ|удаленные[ _'-]?элементы|Удаленные[ _'-]?элементы|Удаленные[ _'-]?Элементы|УДАЛЕННЫЕ[ _'-]?ЭЛЕМЕНТЫ|кошик|Кошик|КОШИК|видалені|Видалені|ВИДАЛЕНІ|кошче|Кошче|КОШЧЕ|κάδος|Κάδος)[] _!#*+~'[-]*([./].*)",
        "[./][] _!#*+~'[-]*(ΚΆΔΟΣ|καδος|Καδος|ΚΑΔΟΣ|κάδος[ _'-]?απορριμμάτων|Κάδος[ _'-]?απορριμμάτων|Κάδος[ _'-]?Απορριμμάτων|ΚΆΔΟΣ[ _'-]?ΑΠΟΡΡΙΜΜΆΤΩΝ|καδος[ _'-]?απορριμματων|Καδος[ _'-]?απορριμματων|Καδος[ _'-]?Απορριμματων|ΚΑΔΟΣ[ _'-]?ΑΠΟΡΡΙΜΜΑΤΩΝ|διαγραμμένα|Διαγραμμένα|ΔΙΑΓΡΑΜΜΈΝΑ|διαγραμμενα|Διαγραμμενα|ΔΙΑΓΡΑΜΜΕΝΑ|אשפה|פריטים[ _'-]?שנמחקו)[] _!#*+~'[-]*([./].*)",
        "[./][] _!#*+~'[-]*(المهملات|سلة[ _'-]?المهملات|العناصر[ _'-]?المحذوفة|ゴミ箱|コミ箱|ごみ箱|こみ箱|削除済みアイテム|已删除|已删除邮件|垃圾箱|废件箱|垃圾桶|刪除的郵件|휴지통|지운[ _'-]?편지함|thùng[ _'-]?rác|thÙng[ _'-]?rÁc|thung[ _'-]?rac|ถังขยะ)[] _!#*+~'[-]*([./].*)",
        "[./][] _!#*+~'[-]*(sent|sent[ _'-]?items|sent[ _'-]?mail|sent[ _'-]?messages|gesendet|gesendete[ _'-]?elemente|gesendete[ _'-]?objekte|envoyés|envoyÉs|envoyes|éléments[ _'-]?envoyés|Éléments[ _'-]?envoyés|ÉlÉments[ _'-]?envoyÉs|elements[ _'-]?envoyes|messages[ _'-]?envoyés|messages[ _'-]?envoyÉs|messages[ _'-]?envoyes|enviados|enviadas|elementos[ _'-]?enviados)[] _!#*+~'[-]*([./].*)",
        "[./][] _!#*+~'[-]*(enviats|inviata|inviati|posta[ _'-]?inviata|itens[ _'-]?enviados|verzonden|verzonden[ _'-]?items|skickat|skickade[ _'-]?objekt|sendt|sendt[ _'-]?post|sendte[ _'-]?elementer|lähetetyt|lÄhetetyt|lahetetyt|wysłane|wysŁane|elementy[ _'-]?wysłane|elementy[ _'-]?wysŁane|odeslané)[] _!#*+~'[-]*([./].*)",
        "[./][] _!#*+~'[-]*(odeslanÉ|odeslane|odeslaná[ _'-]?pošta|odeslanÁ[ _'-]?poŠta|odeslana[ _'-]?posta|odoslané|odoslanÉ|odoslane|odoslaná[ _'-]?pošta|odoslanÁ[ _'-]?poŠta|odoslana[ _'-]?posta|elküldött|elkÜldÖtt|elkuldott|elküldött[ _'-]?elemek|elkÜldÖtt[ _'-]?elemek|elkuldott[ _'-]?elemek|trimise|elemente[ _'-]?trimise|poslano)[] _!#*+~'[-]*([./].*)",
        "[./][] _!#*+~'[-]*(gönderilenler|gÖnderilenler|gonderilenler|gönderilmiş[ _'-]?öğeler|gönderilmiş[ _'-]?Öğeler|gÖnderilmiŞ[ _'-]?ÖĞeler|gonderilmis[ _'-]?ogeler|отправленные|Отправленные|ОТПРАВЛЕННЫЕ|надіслані|Надіслані|НАДІСЛАНІ|изпратени|Изпратени|ИЗПРАТЕНИ|απεσταλμένα|Απεσταλμένα|ΑΠΕΣΤΑΛΜΈΝΑ|απεσταλμενα)[] _!#*+~'[-]*([./].*)",
        "[./][] _!#*+~'[-]*(Απεσταλμενα|ΑΠΕΣΤΑΛΜΕΝΑ|נשלח|פריטים[ _'-]?שנשלחו|المرسلة|العناصر[ _'-]?المرسلة|送信済み|送信済みアイテム|送信済みトレイ|送信済みメール|已发送|已发送邮件|寄件備份|보낸[ _'-]?편지함|đã[ _'-]?gửi|Đã[ _'-]?gửi|ĐÃ[ _'-]?gỬi|đa[ _'-]?gui|Đa[ _'-]?gui|drafts)[] _!#*+~'[-]*([./].*)",
        "[./][] _!#*+~'[-]*(draft|templates|entwürfe|entwÜrfe|entwurfe|vorlagen|brouillons|borradores|esborranys|bozze|rascunhos|concepten|utkast|kladder|kladd|luonnokset|robocze|kopie[ _'-]?robocze|wersje[ _'-]?robocze|szkice)[] _!#*+~'[-]*([./].*)",
        "[./][] _!#*+~'[-]*(koncepty|piszkozatok|ciorne|schițe|schiȚe|schite|skice|taslaklar|черновики|Черновики|ЧЕРНОВИКИ|чернетки|Чернетки|ЧЕРНЕТКИ|чернови|Чернови|ЧЕРНОВИ|πρόχειρα|Πρόχειρα|ΠΡΌΧΕΙΡΑ)[] _!#*+~'[-]*([./].*)",
        "[./][] _!#*+~'[-]*(προχειρα|Προχειρα|ΠΡΟΧΕΙΡΑ|טיוטות|المسودات|下書き|草稿|草稿箱|임시[ _'-]?보관함|thư[ _'-]?nháp|thƯ[ _'-]?nhÁp|thu[ _'-]?nhap|shared|shared[ _'-]?folders|public|public[ _'-]?folders|other[ _'-]?users|öffentliche[ _'-]?ordner|Öffentliche[ _'-]?ordner|offentliche[ _'-]?ordner)[] _!#*+~'[-]*([./].*)",
        "[./][] _!#*+~'[-]*(dossiers[ _'-]?publics|dossiers[ _'-]?partagés|dossiers[ _'-]?partagÉs|dossiers[ _'-]?partages|carpetas[ _'-]?públicas|carpetas[ _'-]?pÚblicas|carpetas[ _'-]?publicas|outbox|unsent[ _'-]?messages|postausgang|boîte[ _'-]?d[ _'-]?envoi|boÎte[ _'-]?d[ _'-]?envoi|boite[ _'-]?d[ _'-]?envoi|bandeja[ _'-]?de[ _'-]?salida|all[ _'-]?mail|virtual|notes|notizen|calendar|kalender)[] _!#*+~'[-]*([./].*)",
        "[./][] _!#*+~'[-]*(contacts|kontakte|tasks|journal|sync[ _'-]?issues|rss[ _'-]?feeds|chats|conversation[ _'-]?history)[] _!#*+~'[-]*([./].*)"
      ] {
      set "source" "other";
    } elsif string :is "${source}" "kept" {
      if string :regex "${name}" [
        "[./][] _!#*+~'[-]*(junk|junk[ _'-]?mail|junk[ _'-]?e[ _'-]?mail|spam|spams|spam[ _'-]?mail|bulk[ _'-]?mail|caughtspam|spamverdacht|unerwünscht|unerwÜnscht|unerwunscht|unerwünschte[ _'-]?e[ _'-]?mails|unerwÜnschte[ _'-]?e[ _'-]?mails|unerwunschte[ _'-]?e[ _'-]?mails|courrier[ _'-]?indésirable|courrier[ _'-]?indÉsirable|courrier[ _'-]?indesirable|indésirables|indÉsirables)[] _!#*+~'[-]*([./].*)",
        "[./][] _!#*+~'[-]*(indesirables|indésirable|indÉsirable|indesirable|éléments[ _'-]?indésirables|Éléments[ _'-]?indésirables|ÉlÉments[ _'-]?indÉsirables|elements[ _'-]?indesirables|pourriel|pourriels|correo[ _'-]?no[ _'-]?deseado|no[ _'-]?deseado|correo[ _'-]?basura|correu[ _'-]?brossa|posta[ _'-]?indesiderata|indesiderata|lixo[ _'-]?eletrônico|lixo[ _'-]?eletrÔnico|lixo[ _'-]?eletronico|lixo[ _'-]?electrónico)[] _!#*+~'[-]*([./].*)",
        "[./][] _!#*+~'[-]*(lixo[ _'-]?electrÓnico|lixo[ _'-]?electronico|e[ _'-]?mail[ _'-]?de[ _'-]?lixo|ongewenste[ _'-]?e[ _'-]?mail|ongewenst|ongewenste[ _'-]?berichten|skräppost|skrÄppost|skrappost|skräp|skrÄp|skrap|uønsket[ _'-]?e[ _'-]?mail|uØnsket[ _'-]?e[ _'-]?mail|uønsket[ _'-]?post|uØnsket[ _'-]?post|uønsket[ _'-]?e[ _'-]?post|uØnsket[ _'-]?e[ _'-]?post|uønsket|uØnsket)[] _!#*+~'[-]*([./].*)",
        "[./][] _!#*+~'[-]*(søppelpost|sØppelpost|roskaposti|wiadomości[ _'-]?śmieci|wiadomości[ _'-]?Śmieci|wiadomoŚci[ _'-]?Śmieci|wiadomosci[ _'-]?smieci|niechciane|nevyžádaná[ _'-]?pošta|nevyŽÁdanÁ[ _'-]?poŠta|nevyzadana[ _'-]?posta|nevyžádaná|nevyŽÁdanÁ|nevyzadana|nevyžiadaná[ _'-]?pošta|nevyŽiadanÁ[ _'-]?poŠta|nevyziadana[ _'-]?posta|levélszemét|levÉlszemÉt|levelszemet)[] _!#*+~'[-]*([./].*)",
        "[./][] _!#*+~'[-]*(kéretlen|kÉretlen|keretlen|e[ _'-]?mail[ _'-]?nedorit|neželjena[ _'-]?pošta|neŽeljena[ _'-]?poŠta|nezeljena[ _'-]?posta|gereksiz|gereksiz[ _'-]?e[ _'-]?posta|önemsiz|Önemsiz|onemsiz|önemsiz[ _'-]?e[ _'-]?posta|Önemsiz[ _'-]?e[ _'-]?posta|onemsiz[ _'-]?e[ _'-]?posta|İstenmeyen|istenmeyen|спам|Спам|СПАМ)[] _!#*+~'[-]*([./].*)",
        "[./][] _!#*+~'[-]*(нежелательная[ _'-]?почта|Нежелательная[ _'-]?почта|Нежелательная[ _'-]?Почта|НЕЖЕЛАТЕЛЬНАЯ[ _'-]?ПОЧТА|небажана[ _'-]?пошта|Небажана[ _'-]?пошта|Небажана[ _'-]?Пошта|НЕБАЖАНА[ _'-]?ПОШТА|нежелана[ _'-]?поща|Нежелана[ _'-]?поща|Нежелана[ _'-]?Поща|НЕЖЕЛАНА[ _'-]?ПОЩА|ανεπιθύμητα|Ανεπιθύμητα|ΑΝΕΠΙΘΎΜΗΤΑ|ανεπιθυμητα|Ανεπιθυμητα|ΑΝΕΠΙΘΥΜΗΤΑ|ανεπιθύμητη[ _'-]?αλληλογραφία|Ανεπιθύμητη[ _'-]?αλληλογραφία)[] _!#*+~'[-]*([./].*)",
        "[./][] _!#*+~'[-]*(Ανεπιθύμητη[ _'-]?Αλληλογραφία|ΑΝΕΠΙΘΎΜΗΤΗ[ _'-]?ΑΛΛΗΛΟΓΡΑΦΊΑ|ανεπιθυμητη[ _'-]?αλληλογραφια|Ανεπιθυμητη[ _'-]?αλληλογραφια|Ανεπιθυμητη[ _'-]?Αλληλογραφια|ΑΝΕΠΙΘΥΜΗΤΗ[ _'-]?ΑΛΛΗΛΟΓΡΑΦΙΑ|דואר[ _'-]?זבל|البريد[ _'-]?العشوائي|البريد[ _'-]?العشوايي|غير[ _'-]?هام|迷惑メール|垃圾邮件|垃圾郵件|스팸|스팸함|스팸메일함|정크[ _'-]?메일|thư[ _'-]?rác|thƯ[ _'-]?rÁc|thu[ _'-]?rac)[] _!#*+~'[-]*([./].*)",
        "[./][] _!#*+~'[-]*(อีเมลขยะ)[] _!#*+~'[-]*([./].*)"
      ] {
        set "source" "junk";
        set "name" "${2}";
      } elsif string :regex "${name}" "spam|junk|quarant|phish|virus|спам|Спам|СПАМ" {
        set "source" "other";
      }
    }
    if allof (string :is "${source}" "junk", string :regex "${name}" "(^|[^a-z])(ham|not?|non|kein|pas|false|good)([^a-z]|$)|(not?|non)(spam|junk)") {
      set "source" "other";
    }
  }
  if anyof (
    allof (string :is "${here}" "junk", string :is "${source}" "junk"),
    allof (string :is "${here}" "kept", not string :is "${source}" "junk")
  ) {
    stop;
  }
}

set "id" "-";
if header :regex ["Message-ID", "Date", "Subject"] "[ -~]{1,120}" {
  set "id" "${0}";
}
if environment :matches "imap.user" "*" {
  pipe :copy "nbmilter-teach" ["${event}", "${here}", "${1}", "${id}"];
}
