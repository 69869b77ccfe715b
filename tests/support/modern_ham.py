"""Wanted mail of today, unlike any that the starter model saw. Model-written and model-labelled."""

from email.message import EmailMessage

_PAGE = """<!DOCTYPE html><html lang="en"><head><meta name="viewport" content="width=device-width">
<style>body{{margin:0}} @media (max-width:600px){{.column{{width:100%}}}}</style></head>
<body style="background-color:#f4f4f4"><div style="display:none">{subject}</div>
<table width="600" align="center" border="0" cellpadding="0" cellspacing="0" bgcolor="#ffffff"><tr>
<td style="font-family:Arial,Helvetica,sans-serif;font-size:14px;color:#333333">
<img src="https://cdn.example.com/logo.png" width="120" alt=""><h1>{subject}</h1><p>{text}</p>
<a href="https://click.example.com/ls/click?upn=8f3a" style="color:#ffffff;background:#06c">Open</a>
<p style="font-size:11px">{footer}</p></td></tr></table></body></html>"""
_FOOTER = (
    "You are receiving this email because you have an account with us. Manage your preferences or "
    "unsubscribe. Privacy policy. Example Inc., 100 Market Street. All rights reserved."
)

_NOTICES = {
    "Your order has shipped": "Good news! Your order #112-4471 is on its way and will arrive on "
    "Thursday. Track your package online. Order total: $48.20. Thank you for shopping with us.",
    "Reset your password": "We received a request to reset your password. Click the button below "
    "to choose a new one. The link expires in 24 hours. If you did not ask, ignore this email.",
    "Your receipt from Example": "Thanks for your payment of $12.00. Your credit card ending in "
    "4242 was charged for your monthly subscription. Questions? Contact our support team.",
    "Your statement is ready": "Your monthly bank statement is now available. Sign in to online "
    "banking to view your balance, interest rate and the minimum payment due on 15 March.",
    "Booking confirmed: Lisbon": "Your reservation is confirmed. Check in on 4 May from 3 pm, two "
    "nights, breakfast included. Free cancellation until 2 May. We look forward to your stay.",
    "New sign-in to your account": "We noticed a new sign-in from Firefox on Linux. If this was "
    "you, there is nothing to do. If not, please secure your account now.",
    "This week at the library": "Story time returns on Saturday, the reading room has new hours, "
    "and tickets for the spring lecture series are free for members. Reserve your seat today.",
    "Please confirm your email address": "Welcome! To finish creating your account, please confirm "
    "your email address by clicking the link below.",
}
_LETTERS = {
    "Contract for signature": "Dear Ms Okafor, please find attached the revised agreement. Our "
    "legal department has approved the price and payment terms. Call me with any questions.",
    "Q3 forecast": "Team, we need your sales numbers by Friday. The company expects revenue of $4 "
    "million, and marketing has asked for more money. Thanks, Priya",
    "Dinner on Sunday?": "Hi love, are you free on Sunday? Dad is cooking. Bring the kids! Mum",
    "Your mortgage application": "Dear Mr Lee, thank you for the documents. The valuation is "
    "booked for Tuesday, and I will phone you once the lender has replied. Kind regards, Tom",
    "Rechnung für März": "Sehr geehrte Frau Weber, anbei erhalten Sie Ihre Rechnung. Bitte "
    "überweisen Sie den Betrag innerhalb von 14 Tagen. Mit freundlichen Grüßen",
    "Réunion de jeudi": "Bonjour à tous, la réunion est déplacée à 14 h. Merci de confirmer votre "
    "présence et de nous envoyer vos documents avant mercredi. Cordialement, Anne",
    "Información del curso": "Hola, le enviamos el programa del curso y los horarios para este "
    "mes. Si tiene alguna pregunta, puede responder a este correo. Un saludo, Marta",
    "Toplantı notları": "Merhaba, bu haftaki toplantı için notları ekte bulabilirsiniz. Bir "
    "sorunuz olursa lütfen bana yazın. İyi çalışmalar",
    "Встреча в пятницу": "Добрый день! Встреча переносится на пятницу. Договор во вложении.",
    "会議のご案内": "お世話になっております。来週の会議の資料をお送りします。ご確認ください。",
    "项目进度": "王经理您好，本月的项目报告已经完成，请查收附件。如有问题请与我联系。",
    "회의 일정 안내": "안녕하세요. 다음 주 회의 일정을 보내 드립니다. 확인 부탁드립니다.",
}


def _message(subject, text, footer, subtypes):
    message = EmailMessage()
    message["Received"] = (
        "from o1.mail.example.com (o1.mail.example.com [192.0.2.7]) by relay.example.com "
        "with ESMTPS id 4f9c2; Mon, 5 Jan 2026 10:00:00 +0000"
    )
    message["From"] = "Example <hello@example.com>"
    message["To"] = "robin@example.org"
    message["Subject"] = subject
    message["Date"] = "Mon, 5 Jan 2026 10:00:00 +0000"
    message["Message-ID"] = "<0100018c-7d2e@mail.example.com>"
    bodies = {
        "plain": f"{text}\n\n{footer}",
        "html": _PAGE.format(subject=subject, text=text, footer=footer),
    }
    message.set_content(bodies[subtypes[0]], subtypes[0])
    for subtype in subtypes[1:]:
        message.add_alternative(bodies[subtype], subtype)
    return message.as_bytes()


def modern_ham():
    """Each message as plain text, as HTML, and as both."""
    return [
        _message(subject, text, footer, subtypes)
        for texts, footer in ((_NOTICES, _FOOTER), (_LETTERS, ""))
        for subject, text in texts.items()
        for subtypes in (["plain"], ["html"], ["plain", "html"])
    ]
