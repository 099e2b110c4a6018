<html>
<body>
@yield('body')
<p>Thank you for shopping with us.</p>
</body>
</html>
